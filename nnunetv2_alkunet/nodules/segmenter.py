"""The models that find and outline nodules, ready for any number of scans and threads."""

import logging
from collections.abc import Callable, Sequence
from pathlib import Path
from threading import Lock

import numpy as np
from numpy.typing import ArrayLike

from nnunetv2_alkunet.core.errors import AlkunetError
from nnunetv2_alkunet.imaging import GapError, Scan, require_no_gap
from nnunetv2_alkunet.imaging.geometry import as_points
from nnunetv2_alkunet.imaging.reading import Image
from nnunetv2_alkunet.nodules.clicks import Clicks, clicks_of
from nnunetv2_alkunet.nodules.detector import Detector
from nnunetv2_alkunet.nodules.model import BUILT_IN, ExportedModel
from nnunetv2_alkunet.nodules.nodule import Nodule, open_ct
from nnunetv2_alkunet.nodules.outlining import LEAST_CONFIDENCE, Outline, merge, outline_at
from nnunetv2_alkunet.nodules.search import Search, search

log = logging.getLogger(__package__)


class Segmenter:
    """Finds, outlines and measures nodules, in memory and on the CPU. It loads once, and is thread-safe.

    Args:
        model: a file from `export`, or its bytes; by default the built-in model.
        detector: the same for the detector.
        least_confidence: below this, there is no nodule. By default 0.5 at a click, and for the detector what gives
            about one false finding a scan.

    >>> segmenter = Segmenter()
    >>> round(segmenter.at("ct.nii.gz", (30, 40, -80)).measurements.mean_diameter_mm)
    12
    >>> segmenter.at("ct.nii.gz", (62, 30, -85)) is None
    True
    """

    def __init__(
        self,
        model: str | Path | bytes | None = None,
        *,
        detector: str | Path | bytes | None = None,
        least_confidence: float | None = None,
    ) -> None:
        if least_confidence is not None and not 0 <= least_confidence <= 1:
            raise AlkunetError(f"the least confidence must be from 0 to 1, not {least_confidence}.")
        self.model, self._chosen_confidence = ExportedModel(model or BUILT_IN), least_confidence
        self.least_confidence = LEAST_CONFIDENCE if least_confidence is None else least_confidence
        self.model.require_plain_ct()
        self._detector, self._lock = Detector(detector) if detector else None, Lock()

    @property
    def detector(self) -> Detector:
        """The built-in one loads when it is first needed."""
        with self._lock:
            self._detector = self._detector or Detector()
            return self._detector

    @property
    def least_to_find(self) -> float:
        """The least confidence of a search."""
        return self.detector.card.least_confidence if self._chosen_confidence is None else self._chosen_confidence

    def find(self, scan: Image) -> list[Nodule]:
        """Every nodule in a CT of all or part of a chest, the likeliest first. A scan with no lung raises.

        A finding that cannot be measured is left out with a warning. `search` has it, and the weaker candidates.

        >>> [round(nodule.measurements.mean_diameter_mm) for nodule in Segmenter().find("ct.nii.gz")]
        [12, 17]
        """
        result = self.search(scan)
        for index, cause in result.causes.items():
            log.warning("A finding at (%.1f, %.1f, %.1f) is left out: %s", *result.points_xyz_mm[index], cause)
        return list(filter(None, result.found))

    def search(self, scan: Image, *, on_step: Callable[[], object] = str) -> Search:
        """What `find` does, with all that it comes by. `on_step` is called now and then, and may raise to stop it."""
        return search(self.detector, self.model, open_ct(scan), self.least_to_find, on_step)

    def at(self, scan: Image, point: ArrayLike, *, include: ArrayLike = (), exclude: ArrayLike = ()) -> Nodule | None:
        """The nodule at a point (x, y, z) in LPS millimetres, or None if there is none.

        `scan` is a path, a `Scan`, or a SimpleITK or nibabel image. A path is read anew at each call, so for many
        clicks pass what `open_scan` returns. `include` and `exclude` correct the outline: they are points that are in
        the nodule, and points that are not. With any of them, the least confidence does not apply.
        """
        if len(points_xyz_mm := as_points(point, "the point's coordinates")) > 1:
            raise AlkunetError("`at` takes one point. For several, use `at_each`.")
        return self.at_each(scan, points_xyz_mm, include=[include], exclude=[exclude])[0]

    def outline(self, ct: Scan, clicks: Clicks) -> Outline | None:
        """Unmeasured, and with no checks of the input."""
        detector = self.detector if self.model.card.asks_detector else None
        return outline_at(self.model, ct, clicks, least_confidence=self.least_confidence, detector=detector)

    def at_each(
        self,
        scan: Image,
        points: ArrayLike,
        *,
        include: Sequence[ArrayLike] | None = None,
        exclude: Sequence[ArrayLike] | None = None,
        on_point: Callable[[], object] = str,
        on_gap: Callable[[int, str], object] | None = None,
    ) -> list[Nodule | None]:
        """As `at`, for several points. Those on one nodule get the same object, and no two nodules share a voxel.

        `include` and `exclude` have a list of corrections for each point.
        `on_point` is called after each point. A point with missing slices in its view raises, unless there is an
        `on_gap`. That is given the point's index and the cause, and the point gets None.
        """
        points_xyz_mm, ct = as_points(points, "the points"), open_ct(scan)
        clicks = clicks_of(points_xyz_mm, include, exclude)
        given = (point for each in clicks for point in (each.point, *each.include, *each.exclude))
        if outside := [tuple(point.tolist()) for point in given if not ct.grid.contains(point)]:
            raise AlkunetError(f"the point {outside[0]} lies outside the scan, which has {ct.grid} in LPS.")
        for each in clicks:
            each.require_consistent(ct.grid)
        # Both passes go in the order of the slices, so that few are decoded twice.
        order = np.argsort(ct.grid.to_index_xyz(points_xyz_mm)[:, 2]).tolist()
        outlines: list[Outline | None] = [None] * len(order)
        for index in order:
            outlines[index] = self.outline(ct, clicks[index])
            on_point()
        merged = merge(outlines)
        nodules: dict[Outline | None, Nodule] = {}
        for index in reversed(order):
            try:
                if (outline := merged[index]) is None:
                    require_no_gap(ct, points_xyz_mm[index])
                elif outline not in nodules:
                    nodules[outline] = Nodule.of(ct, outline, self.model.card.intervals)
            except GapError as error:
                if on_gap is None:
                    raise
                on_gap(index, str(error))
        return [nodules.get(outline) for outline in merged]
