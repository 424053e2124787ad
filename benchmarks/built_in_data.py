"""Writes the dataset that a built-in model was trained on: the cubes, and some scans' lungs.

    python benchmarks/built_in_data.py CUBES SCANS LIDC_0003 DATA $nnUNet_raw/Dataset028_Detector
    python benchmarks/built_in_data.py CUBES SCANS LIDC_0003 DATA $nnUNet_raw/Dataset029_Outlines --outlines

CUBES is the cubes' raw dataset. SCANS holds `luna16/` in LUNA-16's layout, and `qin/scans` and `qin/masks`. DATA holds
`lidc/` and `luna16/`. With the whole of LUNA-16, `alkunet convert luna16 --detector` writes such a dataset at once.
"""

import argparse
import shutil
import tempfile
from collections.abc import Container
from itertools import groupby
from pathlib import Path

import numpy as np

from dataset_conversion import ConversionSettings, convert_lidc, convert_luna16, convert_pairs
from dataset_conversion.detector_cases import ignore_balls
from dataset_conversion.outlines import outlined_nodules
from dataset_conversion.readings import load_readings
from nnunetv2_alkunet.core.files import read_json, write_json
from nnunetv2_alkunet.core.tables import read_table, write_table
from nnunetv2_alkunet.datasets.description import NATIVE
from nnunetv2_alkunet.imaging import Grid, read_volume, resample_mask, write_volume

CREDIT = (
    "LIDC-IDRI: Armato et al., The Cancer Imaging Archive, CC BY 3.0. LUNA16: Setio et al., CC BY 4.0. "
    "Crops: NODE21, Apache-2.0. QIN LUNG CT: Goldgof et al. and Kalpathy-Cramer et al., TCIA, CC BY 3.0"
)
# The cubes of folds 0, 1 and 4 served to choose the recipe. Those of 0013 and 1011 move to their scans' folds.
SCANS_OF_FOLD = {
    "2": ["LIDC-IDRI-0002", "LIDC-IDRI-0003", "LIDC-IDRI-0013", "QIN-LSC-0014", "QIN-LSC-0049", "QIN-LUNG-01-0007"],
    "3": ["LIDC-IDRI-0004", "LIDC-IDRI-0006", "LIDC-IDRI-0009", "LIDC-IDRI-1011", "QIN-LSC-0055", "QIN-LUNG-01-0013"],
}
FOLD_OF_SCAN = {scan: fold for fold, scans in SCANS_OF_FOLD.items() for scan in scans}
SPARED = "LIDC-IDRI-0003"  # fold 5, the built-in detector, trains on all else
# The outline model learns from four scans, and is scored on the others. Its fold 5 holds out fold 4 and 0013's cubes.
OUTLINE_FOLDS = {"LIDC-IDRI-0004": "", "LIDC-IDRI-0006": "", "LIDC-IDRI-0009": "", "LIDC-IDRI-1011": "4"}
SPARED_BY_OUTLINES = "LIDC-IDRI-0013"
GRID_COLUMNS = ("size_xyz", "spacing_xyz_mm", "origin_xyz_mm", "direction")
COLUMNS = ("case", "patient", "series_uid", "slice_mm", "whole", "fold")


def add_cubes(cubes: Path, data: Path, out: Path) -> list[dict[str, str]]:
    """Only a cube's own nodule has a mask, so its neighbours count neither way."""
    marks: dict[str, list[list[float]]] = {}
    for name in ("annotations.csv", "annotations_excluded.csv"):
        for row in read_table(data / "luna16" / name, ["seriesuid"]):
            numbers = [float(row[key]) for key in ("coordx", "coordy", "coordz", "diameter_mm")]
            marks.setdefault(row["seriesuid"], []).append(numbers)
    rows = read_table(cubes / "cases.csv", ["case"])
    for row in rows:
        case, own = row["case"], np.array(marks.get(row["series_uid"], [])).reshape(-1, 4)
        labels = read_volume(cubes / f"labelsTr/{case}.nii.gz")
        ignore_balls(labels, own[:, :3], np.where(own[:, 3] > 0, own[:, 3], 10) / 2)
        write_volume(labels, out / f"labelsTr/{case}.nii.gz")
        shutil.copy(cubes / f"imagesTr/{case}_0000.nii.gz", out / "imagesTr")
    return [row | {"whole": "no"} for row in rows]


def add_native_masks(cubes: Path, data: Path, out: Path) -> None:
    """Each cube's nodule on its scan's own grid, from the XML. Volumes that differ from the cubes' table are listed."""
    rows = read_table(cubes / "cases.csv", ["case"])
    grids = {row["seriesuid"]: row for row in read_table(data / "luna16/grids.csv", ["seriesuid"])}
    readings = load_readings(data / "lidc/all-xml.tar.xz", {row["series_uid"] for row in rows})
    for uid, own in groupby(rows, lambda row: row["series_uid"]):
        size, *placement = (tuple(map(float, grids[uid][key].split())) for key in GRID_COLUMNS)
        nodules = outlined_nodules(readings.get(uid), Grid(tuple(map(int, size)), *placement))
        for row in own:
            cube = read_volume(cubes / f"labelsTr/{row['case']}.nii.gz")
            nodule = max(
                nodules, key=lambda each: resample_mask(each.mask, cube.grid).voxels_zyx[cube.voxels_zyx > 0].sum()
            )
            if abs(nodule.volume_mm3 - float(row["native_volume_mm3"])) > 0.2:
                print(f"{row['case']}: {nodule.volume_mm3:.1f} mm³, and {row['native_volume_mm3']} in the table")
            write_volume(nodule.mask, out / NATIVE / f"{row['case']}.nii.gz")


def add_scans(scans: Path, lidc_0003: Path, data: Path, out: Path, wanted: Container[str]) -> list[dict[str, str]]:
    """The QIN scans have one tumour marked and may hold other nodules, so they do not count as whole."""
    settings, rows = ConversionSettings(detector=99), []
    patients = {row["series_uid"]: row["patient"] for row in read_table(data / "lidc/scans.csv", ["patient"])}
    with tempfile.TemporaryDirectory() as raw:
        for conversion in (
            convert_luna16(scans / "luna16", data / "lidc/all-xml.tar.xz", 1, settings, raw=raw),
            convert_lidc(lidc_0003, 2, settings, raw=raw),
            convert_pairs(scans / "qin/scans", scans / "qin/masks", 3, settings, patients="{patient}", raw=raw),
        ):
            for row in read_table(conversion.folder / "cases.csv", ["case"]):
                if (patient := patients.get(row["series_uid"], row["patient"].upper())) in wanted:
                    for file in (f"imagesTr/{row['case']}_0000.nii.gz", f"labelsTr/{row['case']}.nii.gz"):
                        shutil.copy(conversion.folder / file, out / file)
                    rows.append(row | {"patient": patient, "whole": "yes" if patient.startswith("LIDC") else "no"})
    return rows


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    for name in ("cubes", "scans", "lidc_0003", "data", "out"):
        parser.add_argument(name, type=Path)
    parser.add_argument("--outlines", action="store_true", help="the outline model's, and not the detector's")
    args = parser.parse_args()
    for folder in ("imagesTr", "labelsTr"):
        (args.out / folder).mkdir(parents=True)
    moved, spared = (OUTLINE_FOLDS, SPARED_BY_OUTLINES) if args.outlines else (FOLD_OF_SCAN, SPARED)
    rows = add_scans(args.scans, args.lidc_0003, args.data, args.out, moved) + add_cubes(
        args.cubes, args.data, args.out
    )
    rows = [row | {"fold": moved.get(row["patient"], row["fold"])} for row in rows]
    add_native_masks(args.cubes, args.data, args.out)
    write_table([{key: row[key] for key in COLUMNS} for row in rows], args.out / "cases.csv")
    held_out = [{row["case"] for row in rows if row["fold"] == fold} for fold in "01234"]
    held_out.append(
        {row["case"] for row in rows if row["patient"] == spared} | (held_out[4] if args.outlines else set())
    )
    folds = [
        {side: [row["case"] for row in rows if (row["case"] in own) == (side == "val")] for side in ("train", "val")}
        for own in held_out
    ]
    write_json(folds, args.out / "splits_final.json")
    labels = {"background": 0, "nodule": 1, "ignore": 2}
    changed = {"labels": labels, "numTraining": len(rows), "reference": CREDIT}
    write_json(read_json(args.cubes / "dataset.json") | changed, args.out / "dataset.json")


if __name__ == "__main__":
    main()
