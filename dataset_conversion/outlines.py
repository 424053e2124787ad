"""From readers' outlines to nodules: placed on the scan, grouped, filled and voted on."""

import math
from array import array
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import chain, combinations

import numpy as np
from scipy.cluster.hierarchy import DisjointSet
from scipy.spatial import KDTree
from skimage.measure import grid_points_in_poly

from dataset_conversion.lidc_xml import Contour, Read, Reading
from dataset_conversion.nodules import ReferenceNodule, from_feet_to_head
from nnunetv2_alkunet.core.errors import AlkunetError
from nnunetv2_alkunet.imaging import Box, DicomSeries, Grid, Volume

LINK_MM = 1.0
_OFF_SLICE = 0.25
_AXIAL_COSINE = 0.85  # a gantry tilts by up to 30°


def outlined_nodules(reading: Reading, grid: Grid, *, consensus: float = 0.5) -> list[ReferenceNodule]:
    """Every nodule that anyone outlined, on `grid`. Its mask is what at least `consensus` of its own readers marked.

    A contour lies on the plane at its z. For a DICOM series, `on_planes` comes first.
    """
    if abs(grid.direction[8]) < _AXIAL_COSINE:
        raise AlkunetError(f"{reading.file} outlines axial slices, and the scan is stored otherwise. Use the original.")
    reads = [
        replace(read, contours=tuple(_placed(each, grid, reading.file) for each in read.contours))
        for read in reading.reads
    ]
    groups = group_reads(reads, grid.spacing_xyz_mm[:2])
    return from_feet_to_head(_nodule(group, grid, consensus) for group in groups)


def marked_points(reading: Reading, grid: Grid) -> list[np.ndarray]:
    """Where the reading's single marks lie, in LPS millimetres."""
    return [grid.to_point_mm([*mark.pixels_xy[0], _slice_at(mark.z_mm, grid)]) for mark in reading.marks]


def on_planes(reading: Reading, series: DicomSeries) -> Reading:
    """The reading with its outlines moved from the series' slices to the planes of its grid.

    An outline lies on the slice with its UID, else on the slice at its z. Each plane takes those of its nearest slice.
    """
    stack, slice_of_uid = series.stack, series.slice_of_uid
    heights_mm = np.array([header.position_xyz_mm[2] for header in series.ordered])

    def moved(contour: Contour) -> Iterator[Contour]:
        nearest = int(np.abs(heights_mm - contour.z_mm).argmin())
        is_off = abs(heights_mm[nearest] - contour.z_mm) > _OFF_SLICE * stack.grid.spacing_xyz_mm[2]
        if contour.slice_uid not in slice_of_uid and is_off:
            raise AlkunetError(
                f"{reading.file}: the outline at z = {contour.z_mm:g} mm lies on no slice of {series.folder}. "
                "Check that the series has no missing slices."
            )
        index = slice_of_uid.get(contour.slice_uid, nearest)
        points_xy = array("i", (contour.pixels_xy + stack.shifts_xy[index]).ravel().tolist())
        for plane in np.flatnonzero(stack.slice_of_plane == index).tolist():
            yield Contour(float(stack.grid.to_point_mm([0, 0, plane])[2]), "", contour.is_exclusion, points_xy)

    reads = [replace(read, contours=tuple(chain.from_iterable(map(moved, read.contours)))) for read in reading.reads]
    marks: list[Contour] = []
    for mark in reading.marks:
        with suppress(AlkunetError):  # one off the slices marks nothing in this scan
            marks += moved(mark)
    return replace(reading, reads=tuple(read for read in reads if read.contours), marks=tuple(marks))


def group_reads(reads: Sequence[Read], pixel_xy_mm: Sequence[float]) -> list[list[Read]]:
    """Reads are one nodule when a chain of them links them, each within 1 mm of the next or inside it.

    So where one reader drew two nodules and another drew one round both, there is one nodule.
    """
    trees = [
        KDTree(
            np.vstack(
                [np.insert(contour.pixels_xy * pixel_xy_mm, 2, contour.z_mm, axis=1) for contour in read.contours]
            )
        )
        for read in reads
    ]
    reach_mm = LINK_MM + 1e-4
    groups = DisjointSet(range(len(reads)))
    for (a, tree_a), (b, tree_b) in combinations(enumerate(trees), 2):
        apart = np.any(tree_a.mins > tree_b.maxes + reach_mm) or np.any(tree_b.mins > tree_a.maxes + reach_mm)
        if apart or groups.connected(a, b):
            continue
        if tree_a.count_neighbors(tree_b, reach_mm) or _overlap(reads[a], reads[b]):
            groups.merge(a, b)
    return [[reads[index] for index in sorted(group)] for group in groups.subsets()]


def fill_read(read: Read, box: Box, slice_of_z: Mapping[float, int]) -> np.ndarray:
    """What lies inside a read's outlines, less its exclusions, over `box`. No contour's own pixels belong to it."""
    mask_zyx = np.zeros([axis.stop - axis.start for axis in box], bool)
    for contour in sorted(read.contours, key=lambda contour: contour.is_exclusion):
        rows, columns = (contour.pixels_xy[:, ::-1] - (box[1].start, box[2].start)).T
        enclosed = grid_points_in_poly(mask_zyx.shape[1:], np.column_stack([rows, columns]))
        enclosed[rows, columns] = contour.is_exclusion
        mask_zyx[slice_of_z[contour.z_mm] - box[0].start][enclosed] = not contour.is_exclusion
    return mask_zyx


def _overlap(a: Read, b: Read) -> bool:
    heights_mm = sorted({contour.z_mm for contour in a.contours + b.contours})
    slice_of_z = {z_mm: index for index, z_mm in enumerate(heights_mm)}
    box = _box([a, b], slice_of_z)
    return bool(np.any(fill_read(a, box, slice_of_z) & fill_read(b, box, slice_of_z)))


def _box(reads: Sequence[Read], slice_of_z: Mapping[float, int]) -> Box:
    contours = [contour for read in reads for contour in read.contours]
    columns, rows = np.vstack([contour.pixels_xy for contour in contours]).T
    slices = np.array([slice_of_z[contour.z_mm] for contour in contours])
    return tuple(slice(int(indices.min()), int(indices.max()) + 1) for indices in (slices, rows, columns))


def _slice_at(z_mm: float, grid: Grid) -> float:
    return (z_mm - grid.origin_xyz_mm[2]) / (grid.spacing_xyz_mm[2] * grid.direction[8])


def _placed(contour: Contour, grid: Grid, file: str) -> Contour:
    """The contour with the exact z of its slice."""
    index = _slice_at(contour.z_mm, grid)
    pixels_xy = contour.pixels_xy
    if not 0 <= round(index) < grid.size_xyz[2] or pixels_xy.min() < 0 or np.any(pixels_xy >= grid.size_xyz[:2]):
        fault = "off the scan"
    elif abs(index - round(index)) > _OFF_SLICE:
        fault = "between two slices of the scan"
    else:
        return replace(contour, z_mm=float(grid.to_point_mm([0, 0, round(index)])[2]))
    raise AlkunetError(
        f"{file}: the outline at z = {contour.z_mm:g} mm, pixel {pixels_xy[0].tolist()}, lies {fault}, which has "
        f"{grid}. The XML fits only the scan as published: check that it is whole, and not cropped or resampled."
    )


def _nodule(reads: Sequence[Read], grid: Grid, consensus: float) -> ReferenceNodule:
    """A reader who drew the nodule in several parts has one vote, and the ratings of their largest rated part."""
    slice_of_z = {contour.z_mm: round(_slice_at(contour.z_mm, grid)) for read in reads for contour in read.contours}
    box = _box(reads, slice_of_z)
    part = grid.part(box)
    masks, ratings = {}, []
    for reader in sorted({read.reader for read in reads}):
        parts = [(read, fill_read(read, box, slice_of_z)) for read in reads if read.reader == reader]
        masks[reader] = Volume(np.any([mask_zyx for _, mask_zyx in parts], axis=0), part)
        ratings.append(max(parts, key=lambda each: (any(each[0].ratings), each[1].sum()))[0].ratings)
    votes_zyx = np.sum([mask.voxels_zyx for mask in masks.values()], axis=0)
    needed = math.ceil(round(consensus * len(masks), 6))
    return ReferenceNodule(
        box, Volume(votes_zyx >= needed, part), masks, tuple(map("|".join, zip(*ratings, strict=True)))
    )
