"""An outline model on whole scans that it was not trained on: nodules, clicks on none, and tumours.

python benchmarks/segmenting_scans.py                   the tables, from the scores in results/built_in/
python benchmarks/segmenting_scans.py DATA [SCANS]      score anew first
"""

import argparse
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from real_scans import HELP, OutlinedScan, lidc_scans, qin_tumours
from scipy import ndimage
from segmenting_cubes import anywhere_in

from nnunetv2_alkunet.core.threads import cores, mapped_ahead
from nnunetv2_alkunet.export.validation import overlap_with
from nnunetv2_alkunet.imaging import Grid, Volume, find_lungs, resample, resample_mask
from nnunetv2_alkunet.nodules.detector import BUILT_IN_DETECTOR, Detector
from nnunetv2_alkunet.nodules.model import BUILT_IN, ExportedModel
from nnunetv2_alkunet.nodules.nodule import Nodule
from nnunetv2_alkunet.nodules.outlining import outline_at
from nnunetv2_alkunet.nodules.paired import central_point

CLEAR_OF_NODULES_MM, PRESSED_IN_MM, FEWEST_READERS, CLICKS_ANYWHERE = 10, 4, 2, 10
# Model-labelled: a slice's z, and for the heart, the aorta and the chest wall a point on it and the way into the lung.
ORGANS = ("Tumour placed against the heart", "Tumour placed against the aorta", "Tumour placed against the chest wall")
SITES = {
    "LIDC-IDRI-0002": (-196, [(60, -50, 1, 0), (32, 22, 0.8, 0.6), (-122, -20, 1, 0)]),
    "LIDC-IDRI-0003": (-203, [(-58, -10, -1, 0), (23, 66, 0.9, 0.4), (-155, 30, 1, 0)]),
    "LIDC-IDRI-0013": (-218, [(-21, -60, -1, 0), (26, 15, 1, 0), (-108, 0, 1, 0)]),
    "LIDC-IDRI-0009": (-173, [(26, 0, 1, -0.3), (8, 62, 0.9, 0.4), (-127, 45, 1, 0)]),
    "LIDC-IDRI-1011": (-220, [(-22, -50, -1, 0), (31, 35, 0.9, 0.4), (-137, 10, 1, 0)]),
}
Trial = tuple[dict[str, Any], Volume, np.ndarray | None, np.ndarray]  # what it is, the CT, the reference, the click


def clicks_on_no_nodule(scan: OutlinedScan, count: int) -> dict[str, np.ndarray]:
    """Drawn evenly from voxels chosen by their HU and their depth in the lungs, away from all outlined nodules."""
    hu, grid = scan.ct.voxels_zyx[:, ::4, ::4], scan.ct.grid
    spacing_zyx_mm = np.multiply(grid.spacing_xyz_mm[::-1], (1, 4, 4))
    lungs = find_lungs(scan.ct).voxels_zyx[:, ::4, ::4]
    depth_mm, height_mm = (ndimage.distance_transform_edt(side, spacing_zyx_mm) for side in (lungs, ~lungs))
    from_middle = np.abs(np.arange(hu.shape[2]) - np.argwhere(lungs)[:, 2].mean()) * spacing_zyx_mm[2]
    lung_before, lung_after = lungs.cumsum(2) > 0, np.flip(np.flip(lungs, 2).cumsum(2), 2) > 0
    between = lung_before & lung_after
    places = {
        "Plain lung": (depth_mm > 0) & (hu < -700),
        "Vessels": (depth_mm > 5) & (hu > -300),
        "Chest wall": (height_mm > 0) & (height_mm < 10) & (hu > -300) & (from_middle > 90),
        "Between the lungs": between & (height_mm > 5) & (hu > -50) & (hu < 400),
    }
    marked_mm = np.vstack(
        [[1e6] * 3, *(n.mask.grid.to_point_mm(np.argwhere(n.marked_zyx)[:, ::-1]) for n in scan.nodules)]
    )
    clicks, rng = {}, np.random.default_rng(0)
    for place, voxels_zyx in places.items():
        drawn_mm = grid.to_point_mm(rng.choice(np.argwhere(voxels_zyx), 2 * count)[:, ::-1] * (4, 4, 1))
        clear = [np.linalg.norm(marked_mm - point, axis=1).min() > CLEAR_OF_NODULES_MM for point in drawn_mm]
        clicks[place] = drawn_mm[clear][: count if place == "Vessels" else -(-count // 4)]
    return clicks


def placed(
    host: Volume, site: tuple[float, ...], z_mm: float, donor: Volume, mask_zyx: np.ndarray
) -> tuple[Volume, np.ndarray]:
    """Simulated: a tumour fills the host's lung at an organ's surface, with no fat between the two."""
    points_xyz_mm, outward = donor.grid.to_point_mm(np.argwhere(mask_zyx)[:, ::-1]), np.array([*site[2:], 0])
    outward, centre_xyz_mm = outward / np.linalg.norm(outward), points_xyz_mm.mean(0)
    reach_mm = np.percentile((centre_xyz_mm - points_xyz_mm) @ outward, 99.5)
    target_xyz_mm = np.array([*site[:2], z_mm]) + outward * (reach_mm - min(PRESSED_IN_MM, reach_mm / 3))
    part = host.read(host.grid.box_around(Grid.around(target_xyz_mm, 90)))
    there = part.grid.moved(centre_xyz_mm - target_xyz_mm)
    own_zyx, hu_zyx = resample_mask(Volume(mask_zyx, donor.grid), there).voxels_zyx, resample(donor, there).voxels_zyx
    is_organ = ndimage.binary_opening(part.voxels_zyx > -300, np.ones((1, 9, 9)))
    weight = (2 * ndimage.gaussian_filter(own_zyx.astype(np.float32), 0.7 / np.array(there.spacing_xyz_mm[::-1]))).clip(
        max=1
    )
    pasted_zyx = np.where(
        own_zyx, hu_zyx, np.maximum(part.voxels_zyx, part.voxels_zyx + weight * (hu_zyx - part.voxels_zyx))
    )
    is_kept = is_organ & (part.voxels_zyx > pasted_zyx.clip(max=-50))
    return Volume(np.where(is_kept, part.voxels_zyx, pasted_zyx), part.grid), own_zyx & ~is_organ


def trials(model: ExportedModel, data: Path, scans: Path | None, count: int) -> Iterator[Trial]:
    def of_mask(kind: str, patient: str, ct: Volume, mask_zyx: np.ndarray) -> Trial:
        return {"trial": kind, "patient": patient}, ct, mask_zyx, central_point(Volume(mask_zyx, ct.grid))

    tumours = {name: each for name, each in qin_tumours(scans).items() if not model.card.was_trained_on(name)}
    for name, tumour in tumours.items():
        yield of_mask("QIN tumour", name, *tumour)
        (ct, mask_zyx), rng = tumour, np.random.default_rng(0)
        for _ in range(CLICKS_ANYWHERE):
            click_xyz_mm = anywhere_in(Volume(mask_zyx, ct.grid), rng)
            yield {"trial": "QIN tumour, anywhere", "patient": name}, ct, mask_zyx, click_xyz_mm
    for scan in (scan for scan in lidc_scans(data, scans) if not model.card.was_trained_on(scan.patient)):
        z_mm, sites = SITES.get(scan.patient, (0, ()))
        for nodule in (nodule for nodule in scan.nodules if nodule.readers >= FEWEST_READERS and nodule.volume_mm3):
            mask_zyx = np.zeros(scan.ct.grid.shape_zyx, bool)
            mask_zyx[nodule.box] = nodule.mask.voxels_zyx
            yield of_mask("LIDC-IDRI nodule", scan.patient, scan.ct, mask_zyx)
            for site in sites:
                yield of_mask(
                    "The same, placed against the three organs",
                    scan.patient,
                    *placed(scan.ct, site, z_mm, scan.ct, mask_zyx),
                )
        for organ, site in zip(ORGANS, sites, strict=False):
            for name, tumour in tumours.items():
                yield of_mask(organ, f"{name} in {scan.patient}", *placed(scan.ct, site, z_mm, *tumour))
        for place, clicks in clicks_on_no_nodule(scan, count).items():
            yield from (({"trial": place, "patient": scan.patient}, scan.ct, None, click) for click in clicks)


def score(model: ExportedModel, detector: Detector | None, trial: Trial) -> dict[str, Any]:
    about, ct, reference_zyx, click_xyz_mm = trial
    outline = outline_at(model, ct, click_xyz_mm, detector=detector)
    row = about | {"click": " ".join(f"{mm:.1f}" for mm in click_xyz_mm), "confidence": outline and outline.confidence}
    if reference_zyx is None:
        return row
    row |= {
        "Dice": overlap_with(outline, reference_zyx)["Dice"],
        "reference_mm3": reference_zyx.sum() * ct.grid.voxel_mm3,
    }
    if outline:
        nodule = Nodule.of(ct, outline, model.card.intervals)
        row |= {key: getattr(nodule.measurements, key) for key in ("volume_mm3", "volume_low_mm3", "volume_high_mm3")}
        row["quality"] = nodule.quality
    return row


def print_tables(scores: pd.DataFrame) -> None:
    print("| Click on | Clicks | Return a mask |\n|---|---:|---:|")
    for place, own in scores[scores.Dice.isna()].groupby("trial", sort=False):
        print(f"| {place} | {len(own)} | {own.confidence.count()} ({own.confidence.count() / len(own):.1%}) |")
    print("\n| Click on | Cases | Missed | Mean DSC | Lowest |\n|---|---:|---:|---:|---:|")
    for kind, own in scores[scores.Dice.notna()].groupby("trial", sort=False):
        print(
            f"| {kind} | {len(own)} | {own.volume_mm3.isna().sum()} "
            f"| {100 * own.Dice.mean():.1f} | {100 * own.Dice.min():.1f} |"
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=f"{__doc__}\n{HELP}", formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path, nargs="?")
    parser.add_argument("scans", type=Path, nargs="?")
    parser.add_argument(
        "--clicks", type=int, default=200, help="on each scan's vessels, and a quarter on each other place"
    )
    parser.add_argument("--model", type=Path, default=BUILT_IN)
    parser.add_argument("--detector", type=Path, default=BUILT_IN_DETECTOR, help="one that has not seen the scans")
    parser.add_argument("--scores", type=Path, default=Path(__file__).parent / "results/built_in/scans.csv")
    arguments = parser.parse_args()
    if arguments.data:
        model = ExportedModel(arguments.model)
        detector = Detector(arguments.detector) if model.card.asks_detector else None
        each = trials(model, arguments.data, arguments.scans, arguments.clicks)
        pd.DataFrame(mapped_ahead(lambda trial: score(model, detector, trial), each, cores())).round(3).to_csv(
            arguments.scores, index=False
        )
    print_tables(pd.read_csv(arguments.scores))


if __name__ == "__main__":
    main()
