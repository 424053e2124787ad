"""The category of Lung-RADS v2022 (American College of Radiology) by a nodule's size, type and growth alone."""

from dataclasses import dataclass
from enum import Enum

from nnunetv2_alkunet.nodules.density import NON_SOLID, PART_SOLID, SOLID

CATEGORIES = ("2", "3", "4A", "4B")
GROWTH_MM, GROWTH_DAYS = 1.5, 365
NOT_CONSIDERED = (
    "benign patterns of calcium or fat, a juxtapleural nodule's shape, airway nodules, cysts, infection, slow growth, "
    "stepping down after stability, and the further features of 4X"
)


class Course(Enum):
    BASELINE = "baseline"
    UNCHANGED = "unchanged"
    NEW = "new"
    GROWING = "growing"  # of a part-solid nodule: its solid part is new or growing


# Each row: the category from so many millimetres on. The size is the mean diameter, or for `solid part` that part's.
_TABLE = {
    (SOLID, Course.BASELINE): {0: "2", 6: "3", 8: "4A", 15: "4B"},
    (SOLID, Course.NEW): {0: "2", 4: "3", 6: "4A", 8: "4B"},
    (SOLID, Course.GROWING): {0: "4A", 8: "4B"},
    (NON_SOLID, Course.BASELINE): {0: "2", 30: "3"},
    (NON_SOLID, Course.UNCHANGED): {0: "2"},
    ("solid part", Course.BASELINE): {0: "3", 6: "4A", 8: "4B"},
    ("solid part", Course.NEW): {0: "4A", 4: "4B"},
    ("solid part", Course.GROWING): {0: "4A", 4: "4B"},
}
_SMALL_PART_SOLID_MM = 6
_SMALL_PART_SOLID = {Course.BASELINE: "2", Course.UNCHANGED: "2", Course.NEW: "3"}


@dataclass(frozen=True)
class Size:
    """Mean diameters, of the whole and of its solid part."""

    type: str
    whole_mm: float
    solid_mm: float


def category(size: Size, course: Course = Course.BASELINE) -> str:
    """Diameters count to a tenth of a millimetre. Where the table has no row for a course, the baseline's holds."""
    kind, mm = size.type, round(size.whole_mm, 1)
    if kind == PART_SOLID:
        if mm < _SMALL_PART_SOLID_MM and course in _SMALL_PART_SOLID:
            return _SMALL_PART_SOLID[course]
        kind, mm = "solid part", round(size.solid_mm, 1)
    steps = _TABLE.get((kind, course), _TABLE[kind, Course.BASELINE])
    return steps[max(least_mm for least_mm in steps if mm >= least_mm)]


def categories(size: Size, volume_factors: tuple[float, float] = (1, 1), course: Course = Course.BASELINE) -> str:
    """Those from one end of the volume's interval to the other, such as `3/4A`."""
    low, high = (
        CATEGORIES.index(category(Size(size.type, size.whole_mm * scale, size.solid_mm * scale), course))
        for scale in (factor ** (1 / 3) for factor in volume_factors)
    )
    return "/".join(CATEGORIES[low : high + 1])


def course_of(earlier: Size, later: Size, days: int, *, has_grown: bool) -> Course:
    """Growth is over 1.5 mm in a year. The volume must agree, since calipers are noisy: that is `has_grown`."""
    least_mm = GROWTH_MM * max(days / GROWTH_DAYS, 1)
    if later.type == PART_SOLID:
        is_growing = earlier.type != SOLID and round(later.solid_mm - earlier.solid_mm, 1) > least_mm
    else:
        is_growing = has_grown and round(later.whole_mm - earlier.whole_mm, 1) > least_mm
    if is_growing:
        return Course.GROWING
    has_crossed = CATEGORIES.index(category(later)) > CATEGORIES.index(category(earlier))
    return Course.BASELINE if has_crossed else Course.UNCHANGED
