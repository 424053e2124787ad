"""The six networks of the paper's Table 1. Importing this package imports none of them.

Each class is built as nnU-Net builds networks, `Class(input_channels, num_classes, deep_supervision=False, ...)`, and
returns logits for an image of any size. The defaults are the published sizes, and `width` narrows each.
"""

from collections.abc import Sequence
from importlib.util import find_spec
from typing import Any

from nnunetv2_alkunet.core.errors import AlkunetError

_CLASSES = {
    "unet3d": "unet3d.UNet3D",
    "unetr": "transformers.UNETR",
    "swinunetr": "transformers.SwinUNETR",
    "uxnet": "uxnet.UXNet",
    "stunet": "stunet.STUNet",
    "nnformer": "nnformer.NNFormer",
}
NAMES = tuple(_CLASSES)
NEED_MONAI = ("unetr", "swinunetr")
_SIZED_BY_PATCH = ("unetr", "nnformer")


def check_monai() -> None:
    if not (find_spec("monai") and find_spec("einops")):
        raise AlkunetError('UNETR and SwinUNETR come from MONAI. Install it with: pip install "monai>=1.5" einops')


def architectures(patch_size: Sequence[int]) -> dict[str, dict[str, Any]]:
    """Each baseline's name, and its "architecture" entry for plans with this patch size."""
    return {
        name: {
            "network_class_name": f"{__name__}.{path}",
            "arch_kwargs": {"patch_size": list(map(int, patch_size))} if name in _SIZED_BY_PATCH else {},
            "_kw_requires_import": [],
        }
        for name, path in _CLASSES.items()
    }
