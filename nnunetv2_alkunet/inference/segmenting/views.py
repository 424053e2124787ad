"""What training for clicks and segmenting must agree on."""

from collections.abc import Sequence

FILLED_SHARE = 0.72  # a nodule that spans more of a view's side than this is looked at from further away


def middle_of(size_zyx: Sequence[int]) -> tuple[slice, ...]:
    """The 4³ voxels round the click, over which presence is read."""
    return tuple(slice(side // 2 - 2, side // 2 + 2) for side in size_zyx)
