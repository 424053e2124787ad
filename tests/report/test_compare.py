import base64
import json
import shutil
import subprocess
import sys

import numpy as np
import pytest
from lxml import etree, html

from nnunetv2_alkunet.core.errors import AlkunetError
from nnunetv2_alkunet.core.tables import read_table, write_table
from nnunetv2_alkunet.report import compare
from tests.evaluation.masks import ball, write_json, write_mask, write_masks
from tests.evaluation.test_command import alkunet

CASES = ["=1+1", "<img src=x>", *(f"c{number}" for number in range(2, 12))]
FOLDS = [CASES[:6], CASES[6:]]
MARKUP = r"@<script>$\a_{1}$|&肺"


def write_model(folder, masks, folds=FOLDS):
    for fold, cases in enumerate(folds):
        write_masks(folder / f"fold_{fold}/validation", {case: masks[case] for case in cases})
    return folder


@pytest.fixture
def dataset(tmp_path):
    """With `exact`, a model folder, and `small`, a flat folder whose masks are all too small."""
    masks = {case: ball(4 + index % 3) for index, case in enumerate(CASES)}
    write_masks(tmp_path / "labelsTr", masks)
    write_masks(tmp_path / "imagesTr", {f"{case}_0000": mask * np.int16(900) - 850 for case, mask in masks.items()})
    write_json(tmp_path / "dataset.json", {"labels": {"background": 0, "nodule": 1}, "channel_names": {"0": "CT"}})
    write_json(tmp_path / "splits_final.json", [{"train": FOLDS[1 - fold], "val": FOLDS[fold]} for fold in (0, 1)])
    rows = [{"case": case, "patient": f"p{max(index, 1)}", "texture": "4|5"} for index, case in enumerate(CASES)]
    write_table(rows, tmp_path / "cases.csv")
    write_model(tmp_path / "exact", masks)
    write_masks(tmp_path / "small", dict.fromkeys(CASES, ball(3)) | {"c7": ball(3) * 0})
    return tmp_path


def run(dataset, *names, **options):
    return compare(dataset / "labelsTr", {name: dataset / name for name in names}, dataset / "out", **options)


def test_the_report_is_whole_and_names_stay_text(dataset):
    write_masks(dataset / "readersTr", {f"{case}_reader{k}": ball(4 + k) for case in CASES for k in range(3)})
    output = alkunet(
        "compare",
        dataset / "labelsTr",
        f"exact={dataset / 'exact'}",
        f"{MARKUP}={dataset / 'small'}",
        "-o",
        dataset / "out",
    )
    assert "exact is better" in output

    findings = json.loads((dataset / "out/comparison.json").read_text(), parse_constant=pytest.fail)
    assert (findings["cases"], findings["patients"], findings["folds"], findings["cautions"]) == (12, 11, [0, 1], [])
    verdicts = [(record["model"], record["metric"], record["verdict"]) for record in findings["differences"]]
    assert verdicts[0] == (MARKUP, "Dice", "exact is better")
    assert verdicts[2] == (MARKUP, "PPV", "no detectable difference")

    page = html.fromstring((dataset / "out/report.html").read_text("utf-8"))
    assert not page.xpath("//script | //link")
    assert all(address.startswith(("data:", "#")) for address in page.xpath("//@src | //@href"))
    assert page.xpath("//table[@id='overlap']//td[1]/text()") == ["exact", MARKUP]
    assert page.xpath("//section/h3")[0].text.strip() == page.xpath("//table[@id='cases']//td")[0].text == "c7"
    assert "<img src=x>" in page.xpath("//table[@id='cases']//td/text()")
    assert set(page.xpath("//table/@id")) == {
        *("overlap", "differences", "shape", "folds", "ratings", "sizes", "cases"),
        *("radiologists", "differences_from_radiologists"),
    }
    for chart in page.xpath("//figure[@class='chart']/img/@src"):
        assert MARKUP in "".join(etree.fromstring(base64.b64decode(chart.partition(",")[2])).itertext())
    for link in page.xpath("//a[@download]"):
        assert (
            base64.b64decode(link.get("href").partition(",")[2])
            == (dataset / "out/tables" / link.get("download")).read_bytes()
        )

    for name in ("scores.csv", "tables/overlap.csv"):
        assert f"'{MARKUP}" in (dataset / "out" / name).read_text("utf-8")
        assert read_table(dataset / "out" / name, ["model"])[-1]["model"] == MARKUP
    assert ",'=1+1,p1,0," in (dataset / "out/scores.csv").read_text("utf-8")


def test_bare_folders_with_regions(tmp_path):
    references = write_masks(tmp_path / "masks", {"a": ball(5) + ball(2), "b": ball(4), "empty": ball(0) * 0})
    labels = {"background": 0, "whole": [1, 2], "core": 2, "never": 3}
    findings = compare(references, {"same": references}, tmp_path / "out", dataset_json={"labels": labels})
    dice = {record["label"]: record for record in findings["means"] if record["metric"] == "Dice"}
    np.testing.assert_equal(
        [(record["mean"], record["undefined"]) for record in dice.values()], [(1, 1), (1, 2), (np.nan, 3)]
    )
    assert findings["patients"] == 3
    assert (tmp_path / "out/tables/overlap_label_1_2.tex").exists()

    write_json(tmp_path / "out/tables/mine.csv", "kept")
    compare(references, {"same": references}, tmp_path / "out", dataset_json={"labels": {"whole": [1, 2]}})
    assert {file.stem for file in (tmp_path / "out/tables").iterdir()} == {"overlap", "shape", "sizes", "mine"}


def test_false_nodules_at_ignored_voxels_are_shown_apart(tmp_path):
    references = write_masks(tmp_path / "masks", {"a": ball(4) + 2 * ball(2, (4, 4, 4))})
    predictions = write_masks(tmp_path / "predicted", {"a": ball(4) + ball(3, (4, 4, 4)) + ball(1, (20, 20, 20))})
    compare(references, {"m": predictions}, tmp_path / "out", dataset_json={"labels": {"nodule": 1, "ignore": 2}})
    assert "| 1.00 | 0.00 | 2.00 | 1.00 |\n" in (tmp_path / "out/tables/shape.md").read_text("utf-8")


def test_models_with_different_folds_are_refused_unless_the_folds_are_named(dataset):
    shutil.copytree(dataset / "exact/fold_1", dataset / "half/fold_1")
    with pytest.raises(AlkunetError, match=r"different folds \(exact has 0, 1; half has 1\)"):
        run(dataset, "exact", "half")
    with pytest.raises(AlkunetError, match=r"small holds .*c2.* not in the other models' folds"):
        run(dataset, "half", "small")
    with pytest.raises(AlkunetError, match="half has no fold_0/validation"):
        run(dataset, "exact", "half", folds=[0])
    findings = run(dataset, "exact", "half", "small", "half/fold_1/validation", folds=[1])
    assert (findings["cases"], findings["cautions"]) == (6, ["The scored folds hold 6 of the 12 reference cases."])


@pytest.mark.parametrize("with_splits", [True, False])
def test_a_model_of_another_split_or_with_a_missing_case_is_refused(dataset, with_splits):
    if not with_splits:
        (dataset / "splits_final.json").unlink()
    write_model(dataset / "other", dict.fromkeys(CASES, ball(4)), [CASES[:7], CASES[7:]])
    with pytest.raises(AlkunetError, match="holds c6, which are not in fold 0"):
        run(dataset, "exact", "other")
    (dataset / "exact/fold_1/validation/c9.nii.gz").unlink()
    with pytest.raises(AlkunetError, match=r"no prediction for .*c9"):
        run(dataset, "exact")
    assert not (dataset / "out").exists()


def test_a_fault_in_any_model_is_named(dataset):
    write_mask(dataset / "small/c3.nii.gz", ball(3), origin_xyz=(0, 0, 5))
    write_mask(dataset / "small/c4.nii.gz", ball(3) * 2)
    with pytest.raises(AlkunetError, match=r"(?s)c3, c4.*another grid.*holds 2"):
        run(dataset, "exact", "small")


def test_leaked_cases_are_left_out_and_a_case_without_patient_refused(dataset):
    rows = [{"case": case, "patient": "Twice" if case == "c5" else "twice" if case == "c6" else case} for case in CASES]
    write_table(rows, dataset / "cases.csv")
    findings = run(dataset, "small")
    assert (findings["cases"], "The split leaks: 2 cases" in findings["cautions"][0]) == (len(CASES) - 2, True)
    write_table(rows[:-1], dataset / "cases.csv")
    with pytest.raises(AlkunetError, match="gives no patient for c11"):
        run(dataset, "small")


def test_a_model_whose_trainer_is_not_installed_is_still_scored(dataset):
    folder = (dataset / "exact").rename(dataset / "Elsewhere__nnUNetPlans__3d_fullres")
    findings = run(dataset, folder.name)
    assert findings["means"][0]["mean"] == 1
    assert findings["models"][0]["parameters"] is None
    assert "could not be built here" in findings["cautions"][0]


@pytest.mark.parametrize(
    ("models", "message"),
    [
        (["small"], "is not NAME=DIR"),
        (["a=x", "a=y"], "Two models"),
        (["Radiologist=x"], "another name"),
        (["a=x"], "not a folder"),
    ],
)
def test_wrong_models_are_explained(dataset, models, message):
    with pytest.raises(AlkunetError, match=message):
        alkunet("compare", dataset / "labelsTr", *models, "-o", dataset / "out")


def test_another_report_is_not_overwritten(dataset):
    write_json(dataset / "out/report.html", "a segmentation report")
    with pytest.raises(AlkunetError, match="which this command did not write"):
        run(dataset, "small")


def test_the_radiologists_agree_at_about_75_and_78_on_the_cubes(real_data, tmp_path):
    unpack = [
        sys.executable,
        real_data.parent / "tools/unpack_cubes.py",
        real_data / "luna16-cubes",
        tmp_path / "cubes",
    ]
    subprocess.run(unpack, check=True)
    findings = compare(tmp_path / "cubes/labelsTr", {"labels": tmp_path / "cubes/labelsTr"}, tmp_path / "out")
    assert (findings["cases"], findings["patients"], findings["cautions"]) == (1027, 510, [])
    page = html.fromstring((tmp_path / "out/report.html").read_text("utf-8"))
    one_other, consensus = map(float, page.xpath("//table[@id='radiologists']//tr[td='Radiologist']/td[4]/text()"))
    assert (one_other, consensus) == pytest.approx((75.3, 78.0), abs=0.1)
    counts = page.xpath("//table[@id='ratings']//td[3]/text()")
    assert sum(map(int, counts)) == 9 * 1027
