"""Every reader of users' files, on damaged copies of a good file: it gives a result or an `AlkunetError`.

The damage is seeded. `ALKUNET_FUZZ_ROUNDS` sets how many copies each reader gets.
"""

import gzip
import io
import json
import os
import random
import re
import zipfile

import numpy as np
import openpyxl
import pytest

from dataset_conversion.lidc_xml import Read, parse_reading
from dataset_conversion.outlines import outlined_nodules
from dataset_conversion.phantom_xml import write_lidc_xml
from nnunetv2_alkunet import AlkunetError, evaluate, froc
from nnunetv2_alkunet.datasets.folds import leaked_cases, read_splits
from nnunetv2_alkunet.datasets.patients import read_patients
from nnunetv2_alkunet.evaluation.score_table import read_scores
from nnunetv2_alkunet.evaluation.subgroups import read_characteristics
from nnunetv2_alkunet.formats.luna_tables import read_scan_names
from nnunetv2_alkunet.formats.points import read_points
from nnunetv2_alkunet.imaging import Grid, Volume, crop, read_as_stored, read_volume, write_volume
from nnunetv2_alkunet.imaging.masks import read_pieces
from tests.conversion.helpers import square
from tests.imaging.dicom_files import write_series
from tests.imaging.mask_files import outline, write_layers, write_rtstruct, write_seg

pytestmark = pytest.mark.filterwarnings("ignore")

ROUNDS = int(os.environ.get("ALKUNET_FUZZ_ROUNDS", 150))
GRID = Grid((12, 10, 3), (0.7, 0.9, 2.5))
CT = Volume(np.random.default_rng(0).integers(-1000, 400, GRID.shape_zyx, np.int16), GRID)
WORDS = [
    *(b"", b"0", b"-1", b"1.5", b"1,5", b"1e999", b"nan", b"NaN", b"Infinity", b"9" * 10, b"9" * 400, b"9" * 5000),
    *(b"null", b"true", b"[]", b"[[]]", b"{}", b'""', b'"x"', b'"', b"\0", b"\xff", b"\n", b"<a/>", "٣²".encode()),
]
JSON_VALUES = [None, True, -1, 0, 1.5, 10**30, float("inf"), "", "x", [], [[]], [1, "x"], {}, {"a": []}]


def damaged_text(content, rng):
    for _ in range(rng.choice([1, 1, 2, 4])):
        start, stop = rng.choice([word.span() for word in re.finditer(rb"[\w.+-]+|[^\w\s]", content)] or [(0, 0)])
        kind = rng.random()
        middle = rng.choice(WORDS) if kind < 0.8 else content[start:stop] * 2
        content = content[:start] + (middle + content[stop:] if kind < 0.95 else b"")
    return content


def damaged_json(content, rng):
    def changed(value):
        if not value or not isinstance(value, dict | list) or rng.random() < 0.2:
            return rng.choice(JSON_VALUES)
        key = rng.choice(list(value) if isinstance(value, dict) else range(len(value)))
        if rng.random() < 0.15:
            del value[key]
        else:
            value[key] = changed(value[key])
        return value

    return json.dumps(changed(json.loads(content))).encode() if rng.random() < 0.8 else damaged_text(content, rng)


def damaged_header(content, rng, length=352):
    content = bytearray(content)
    for _ in range(rng.choice([1, 2, 4, 8])):
        content[rng.randrange(length)] = rng.choice([0, 1, 127, 128, 255, rng.randrange(256)])
    return bytes(content[: rng.randrange(len(content))] if rng.random() < 0.05 else content)


def fuzz(file, content, damage, read):
    """The good file must pass, and some damaged ones must be refused, or else the damage does not reach the reader."""
    file.write_bytes(content)
    read(file)
    refused = 0
    for seed in range(ROUNDS):
        file.write_bytes(damage(content, random.Random(seed)))
        try:
            read(file)
        except AlkunetError:
            refused += 1
        except Exception as error:
            raise AssertionError(f"seed {seed}: {file.read_bytes()[:1500]!r}") from error
    assert refused


def cropped(path):
    scan = read_volume(path)
    assert scan.grid.is_regular
    assert crop(scan, scan.grid.origin_xyz_mm, size=4).voxels_zyx.shape == (4, 4, 4)


def finite_points(file):
    assert all(np.isfinite(points).all() and points.shape[1] == 3 for points in read_points(file).of_scan.values())


MARKUPS = {"markups": [{"type": "Fiducial", "coordinateSystem": "LPS", "controlPoints": [{"position": [1, 2.5, 3]}]}]}


@pytest.mark.parametrize(
    ("name", "content", "read"),
    [
        ("a.csv", 'seriesuid,coordX,coordY,coordZ\n1.2.3,1.5,-2,3\n"b",4,5.25,6\n', finite_points),
        ("a.fcsv", "# CoordinateSystem = RAS\n# columns = id,x,y,z\n1,-30,-40.5,-80,0\n", finite_points),
        ("a.csv", "label,r,a,s,defined,description\nF-1,1.5,-2,3,1,größer\nF-2,4,5,6,0,\n", finite_points),
        ("a.mrk.json", json.dumps(MARKUPS), finite_points),
        (
            "a.csv",
            "seriesuid,coordX,coordY,coordZ,probability,diameter_mm\na,1,2,3,0.5,4\n",
            lambda file: froc(file, file),
        ),
        ("a.csv", "1.2.3\n1.2.4\n", read_scan_names),
        ("cases.csv", "case;patient\na;P 1\nb;P2\n", read_patients),
        ("cases.csv", "case,patient,slice_mm,texture\na,P1,1.25,4|5\nb,P2,2.5,1\n", read_characteristics),
        ("splits.json", '[{"train": ["a"], "val": ["b"]}]', lambda file: leaked_cases(read_splits(file), {})),
    ],
    ids=["points", "fcsv", "slicer", "markups", "candidates", "scans", "patients", "ratings", "splits"],
)
def test_tables_and_point_lists(tmp_path, name, content, read):
    fuzz(tmp_path / name, content.encode(), damaged_json if name.endswith(".json") else damaged_text, read)


@pytest.fixture
def masks(tmp_path):
    write_volume(Volume((CT.voxels_zyx > 0).astype(np.uint8), GRID), tmp_path / "masks/a.nii.gz")
    return tmp_path / "masks"


def test_dataset_json(tmp_path, masks):
    labels = {"background": 0, "whole": [1, 2], "core": 2, "ignore": 3}
    description = {"labels": labels, "regions_class_order": [1, 2], "file_ending": ".nii.gz", "channel_names": {}}
    fuzz(tmp_path / "dataset.json", json.dumps(description).encode(), damaged_json, lambda _: evaluate(masks, masks))


def test_score_table(tmp_path, masks):
    evaluate(masks, masks, tmp_path / "a.json", overlap_only=True)
    fuzz(tmp_path / "b.csv", (tmp_path / "a_cases.csv").read_bytes(), damaged_text, read_scores)


def test_lidc_xml(tmp_path):
    reads = [Read(reader, "a", (square(3, 3, 1, 2.5),), ("1",) * 9) for reader in (0, 1)]
    write_lidc_xml("1.2.3", reads, tmp_path / "a.xml")

    def damage(content, rng):
        """Mostly a value alone, since lxml refuses what is not well formed before any of our code sees it."""
        start, stop = rng.choice([value.span(1) for value in re.finditer(rb">([^<\s]+)<", content)])
        return (
            content[:start] + rng.choice(WORDS) + content[stop:] if rng.random() < 0.8 else damaged_text(content, rng)
        )

    def read(file):
        outlined_nodules(parse_reading(file.read_bytes(), file.name), GRID)

    fuzz(tmp_path / "b.xml", (tmp_path / "a.xml").read_bytes(), damage, read)


@pytest.mark.parametrize("read", [cropped, read_as_stored])
def test_nifti_header(tmp_path, read):
    write_volume(CT, tmp_path / "a.nii")
    fuzz(tmp_path / "b.nii", (tmp_path / "a.nii").read_bytes(), damaged_header, read)


def test_damage_within_gzip_never_gives_other_voxels(tmp_path):
    write_volume(CT, tmp_path / "a.nii")

    def read(file):
        assert np.array_equal(read_volume(file).voxels_zyx, CT.voxels_zyx)

    packed = gzip.compress((tmp_path / "a.nii").read_bytes(), mtime=0)
    fuzz(tmp_path / "b.nii.gz", packed, lambda content, rng: damaged_header(content, rng, len(content)), read)


def test_metaimage_header(tmp_path):
    write_volume(CT, tmp_path / "a.mhd")
    fuzz(tmp_path / "b.mhd", (tmp_path / "a.mhd").read_bytes(), damaged_text, cropped)


def test_workbook(tmp_path):
    book = openpyxl.Workbook()
    for row in (["seriesuid", "coordX", "coordY", "coordZ"], ["a", 1.5, -2, 3]):
        book.active.append(row)
    book.save(tmp_path / "a.xlsx")
    with zipfile.ZipFile(tmp_path / "a.xlsx") as archive:
        parts = {name: archive.read(name) for name in archive.namelist()}

    def damage(content, rng):
        if rng.random() < 0.2:
            return damaged_header(content, rng, len(content))
        with zipfile.ZipFile(stream := io.BytesIO(), "w") as archive:
            for name, part in parts.items():
                archive.writestr(name, damaged_text(part, rng) if name.endswith("sheet1.xml") else part)
        return stream.getvalue()

    fuzz(tmp_path / "b.xlsx", (tmp_path / "a.xlsx").read_bytes(), damage, finite_points)


@pytest.mark.parametrize("kind", ["SEG", "RTSTRUCT", "layers"])
def test_masks_of_structures(tmp_path, kind):
    marked = np.zeros(GRID.shape_zyx, bool)
    marked[:2, 2:6, 3:8] = True
    if kind == "SEG":
        file = write_seg(tmp_path / "a.dcm", CT, {"Nodule": marked})
    elif kind == "RTSTRUCT":
        file = write_rtstruct(tmp_path / "a.dcm", {"Nodule": outline(marked, GRID)})
    else:
        file = write_layers(tmp_path / "a.seg.nrrd", GRID, {"Nodule 1": marked, "Nodule 2": marked})

    def damage(content, rng):
        if kind != "layers":
            return damaged_header(content, rng, len(content))
        header, _, voxels = content.partition(b"\n\n")
        return damaged_text(header, rng) + b"\n\n" + voxels

    def read(file):
        assert all(piece.voxels_zyx.any() for _, piece in read_pieces([file], CT))
        evaluate(Volume(marked, GRID), file, overlap_only=True)

    fuzz(file, file.read_bytes(), damage, read)


def test_dicom_header(tmp_path):
    first, *_ = write_series(CT, tmp_path)
    content = first.read_bytes()
    length = len(content) - CT.voxels_zyx[0].nbytes
    fuzz(first, content, lambda content, rng: damaged_header(content, rng, length), lambda _: cropped(tmp_path))
