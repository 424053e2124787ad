"""Time each command on small, usual and ten times the usual input, and its Python function on the smallest.

    python benchmarks/scaling.py DATA --model MODEL_DIR

DATA holds `lidc/LIDC-IDRI-0003.tar.xz`. MODEL_DIR is a trained model of one CT channel. The crops are phantoms of 32³.
"""

import argparse
import os
import shutil
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from timing import timed

import nnunetv2_alkunet as alkunet
from dataset_conversion import ConversionSettings, convert_luna16, convert_pairs
from dataset_conversion.phantoms import write_phantom_luna16
from nnunetv2_alkunet.core.files import read_json, write_json
from nnunetv2_alkunet.core.tables import read_table, write_table
from nnunetv2_alkunet.imaging import read_volume, write_volume

PHANTOMS, CROPS_A_SCAN = 10, 3
CLICK_XYZ_MM = (72.3, 76.9, -190.5)
SHORT_TRAINER = "nnUNetTrainerALKUNetFast_1epochs"


@dataclass(frozen=True)
class Work:
    title: str
    command: Sequence[object]
    function: Callable[[], object] | None = None


def repeated_phantoms(folder: Path, scans: int) -> None:
    """LUNA-16's layout, with a few phantoms under many series UIDs."""
    write_phantom_luna16(folder / "few", scans=PHANTOMS, seed=7)
    annotations, rows = read_table(folder / "few/annotations.csv", ["seriesuid"]), []
    headers = sorted(folder.glob("few/subset*/*.mhd"), key=lambda file: file.name)
    for name in ("subset0", "xml"):
        (folder / name).mkdir()
    for number in range(scans):
        header, uid = headers[number % PHANTOMS], f"2.25.{number:010}"
        (folder / f"subset0/{uid}.raw").symlink_to(header.with_suffix(".raw"))
        outlines = folder / f"few/xml/{number % PHANTOMS:03}.xml"
        for source, copy in ((header, f"subset0/{uid}.mhd"), (outlines, f"xml/{uid}.xml")):
            (folder / copy).write_text(source.read_text().replace(header.stem, uid))
        rows += [row | {"seriesuid": uid} for row in annotations if row["seriesuid"] == header.stem]
    write_table(rows, folder / "annotations.csv")


def linked(folder: Path, targets: dict[str, Path]) -> Path:
    folder.mkdir()
    for name, target in targets.items():
        (folder / name).symlink_to(target)
    return folder


def on_crops(work: Path, crops: int) -> Iterator[Work]:
    """Each step takes the output of those before it."""
    luna, raw, of = work / "luna", work / "nnUNet_raw/Dataset001_LUNA16", f"{crops:,} crops"
    repeated_phantoms(luna, crops // CROPS_A_SCAN)
    yield Work(
        f"`convert luna16`, {of}",
        ["alkunet", "convert", "luna16", luna, "--xml", luna / "xml", "-d", 1, "--size", 32],
        partial(convert_luna16, luna, luna / "xml", 2, ConversionSettings(size=32)),
    )
    labels = raw / "labelsTr"
    first, second = (
        linked(work / k, {f.name: raw / "readersTr" / f.name.replace(".nii", f"_{k}.nii") for f in labels.iterdir()})
        for k in ("reader0", "reader1")
    )
    yield Work(f"`evaluate`, {of}", ["alkunet", "evaluate", labels, first], partial(alkunet.evaluate, labels, first))
    yield Work(
        f"`compare`, two models, {of}",
        ["alkunet", "compare", labels, f"a={first}", f"b={second}", "-o", work / "report"],
        partial(alkunet.compare, labels, {"a": first, "b": second}, work / "report"),
    )
    planning = ["-d", 1, "-pl", "ALKUNetPlanner", "-c", "3d_fullres", "-np", 2, "-npfp", 2]
    yield Work(f"`nnUNetv2_plan_and_preprocess`, {of}", ["nnUNetv2_plan_and_preprocess", *planning])
    yield Work(f"`benchmark --dry-run`, {of}", ["alkunet", "benchmark", 1, "--models", "ablations", "--dry-run"])
    plans_file = work / "nnUNet_preprocessed" / raw.name / "ALKUNetPlans.json"
    plans = read_json(plans_file)
    plans["configurations"]["3d_fullres_width8"].update(steps_per_epoch=10, recipe={"batch_size": 4})
    write_json(plans, plans_file)
    fold, *_ = read_json(raw / "splits_final.json")
    write_json([fold | {"val": fold["val"][:3]}], plans_file.with_name("splits_final.json"))
    yield Work(
        f"`nnUNetv2_train`, ten steps, three cases validated, {of}",
        ["nnUNetv2_train", 1, "3d_fullres_width8", 0, "-tr", SHORT_TRAINER, "-p", "ALKUNetPlans", "-device", "cpu"],
    )
    (model,) = work.glob("nnUNet_results/*/nnUNetTrainer*")
    yield Work(
        f"`predict --no-mirror`, {of}",
        ["alkunet", "predict", "-i", raw / "imagesTr", "-o", work / "masks", "-m", model, "--no-mirror"],
        partial(alkunet.predict, raw / "imagesTr", work / "masks2", model, mirror=False),
    )
    yield Work(
        f"`export`, {of}",
        ["alkunet", "export", model, "-o", work / "model.onnx"],
        partial(alkunet.export, model, work / "model2.onnx"),
    )


def on_scans(work: Path, scans: int, data: Path, model: Path) -> Iterator[Work]:
    shutil.unpack_archive(data / "lidc/LIDC-IDRI-0003.tar.xz", work)
    write_volume(read_volume(work / "LIDC-IDRI-0003"), work / "ct.nii.gz")
    names, of = [f"scan{number}" for number in range(scans)], f"{scans} of 512×512×140"
    images = linked(work / "images", {f"{name}_0000.nii.gz": work / "ct.nii.gz" for name in names})
    click = dict(zip(("coordX", "coordY", "coordZ"), CLICK_XYZ_MM, strict=True))
    write_table([{"seriesuid": f"{name}_0000", **click} for name in names], work / "points.csv")
    yield Work(
        f"`segment`, a point a scan, {of}",
        ["alkunet", "segment", images, "--points", work / "points.csv", "-o", work / "nodules"],
        partial(alkunet.segment, images, work / "points.csv", work / "nodules2"),
    )
    masks = linked(work / "masks", {f"{name}.nii.gz": work / f"nodules/{name}_0000.nii.gz" for name in names})
    yield Work(
        f"`convert pairs --whole-scans`, {of}",
        ["alkunet", "convert", "pairs", images, masks, "-d", 1, "--whole-scans"],
        partial(convert_pairs, images, masks, 2, ConversionSettings(whole_scans=True)),
    )
    labels = work / "nnUNet_raw/Dataset001_Nodules/labelsTr"
    yield Work(
        f"`compare`, {of}",
        ["alkunet", "compare", labels, f"a={masks}", "-o", work / "report"],
        partial(alkunet.compare, labels, {"a": masks}, work / "report"),
    )
    if scans <= 3:
        options = ["--no-mirror", "--step-size", 1, "--any-image"]
        yield Work(
            f"`predict --no-mirror --step-size 1`, {of}",
            ["alkunet", "predict", "-i", images, "-o", work / "predicted", "-m", model, *options],
        )


def measure(works: Callable[[Path], Iterator[Work]], *, with_functions: bool) -> None:
    with tempfile.TemporaryDirectory() as name:
        work = Path(name)
        os.environ.update({f"nnUNet_{each}": f"{work}/nnUNet_{each}" for each in ("raw", "preprocessed", "results")})
        for each in works(work):
            timing, call = timed(each.command, work / "log", {}), ""
            if with_functions and each.function:
                started = time.perf_counter()
                each.function()
                call = f"{time.perf_counter() - started:.1f} s"
            print(f"| {each.title} | {timing} | {timing.memory} | {call} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--model", type=Path, required=True)
    parser.add_argument("--crops", type=int, nargs="*", default=[30, 1002, 10_002])
    parser.add_argument("--scans", type=int, nargs="*", default=[1, 3, 30])
    options = parser.parse_args()
    print("| Work | Command | Peak memory | Python function, once imported |\n|---|---:|---:|---:|")
    for crops in options.crops:
        measure(partial(on_crops, crops=crops), with_functions=crops == options.crops[0])
    for scans in options.scans:
        works = partial(on_scans, scans=scans, data=options.data, model=options.model)
        measure(works, with_functions=scans == options.scans[0])


if __name__ == "__main__":
    main()
