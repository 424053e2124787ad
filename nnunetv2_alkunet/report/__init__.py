"""Tables, figures and self-contained HTML pages. `page`, `pictures` and `table` serve any report."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from nnunetv2_alkunet.report.comparison import compare

__all__ = ["compare"]


def __getattr__(name: str) -> Any:
    # On demand, so that other reports do not wait for pandas and matplotlib.
    if name != "compare":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from nnunetv2_alkunet.report.comparison import compare

    return compare
