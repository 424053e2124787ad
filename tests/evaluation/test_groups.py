import numpy as np
import pandas as pd
import pytest

from nnunetv2_alkunet.core.errors import AlkunetError
from nnunetv2_alkunet.evaluation.case import Scoring
from nnunetv2_alkunet.evaluation.labels import Labels, describe_labels
from nnunetv2_alkunet.evaluation.readers import ONE_OTHER, OTHERS, RADIOLOGIST, score_against_readers
from nnunetv2_alkunet.evaluation.subgroups import rating_level, read_characteristics, subgroup_means
from nnunetv2_alkunet.imaging import read_as_stored


def line(digits):
    return read_as_stored(np.array([list(map(int, digits))], np.uint8))


def test_each_reader_and_model_meets_the_consensus_of_the_other_readers():
    readers = [line("110001"), line("011000"), line("011100")]
    # Of two others, one is half: their consensus is 011100, 111100 and 111000 in turn. The last voxel is ignored.
    rows = score_against_readers(
        line("011002"), readers, {"model": line("011001")}, Scoring(Labels.from_dataset_json(describe_labels([1], 2)))
    )
    assert {(row["model"], row["against"]): row["Dice"] for row in rows} == pytest.approx(
        {
            (RADIOLOGIST, ONE_OTHER): (2 / 4 + 2 / 5 + 4 / 5) / 3,
            (RADIOLOGIST, OTHERS): (2 / 5 + 4 / 6 + 4 / 6) / 3,
            ("model", OTHERS): (4 / 5 + 4 / 6 + 4 / 5) / 3,
        }
    )


def test_ratings_round_halves_up_and_kinds_take_the_commonest():
    assert [rating_level("Texture", values) for values in ([2, 3], [4, 5], [1, 1, 2])] == [3, 5, 1]
    assert [rating_level("Calcification", values) for values in ([3, 6, 6], [6, 3, 6, 3])] == [6, 3]


@pytest.mark.parametrize(
    "text",
    [
        "case,patient,internalStructure,margin,slice_mm\na,p,1|4|4,2||3,1.25\nb,p,,5,2.5\n",
        "case,patient,internalStructure,margin,slice_mm\na,p,1|4|4,2|3,1.25\nb,p,NA,5,2.5\nc,q,NA,n/a,NaN\n",
        "Nodules\n\nCase;Patient;Internal Structure;MARGIN;Slice mm\na;p;1 | 4 | 4;2|0|3;1,25\n;;;;\nb;p;;5,0;2,5\n",
    ],
)
def test_subgroups_count_every_case(tmp_path, text):
    (tmp_path / "cases.csv").write_text(text)
    scores = pd.DataFrame({"case": ["a", "b"], "volume_ref_mm3": [113.0, 114.0], "Dice": [0.5, 0.9]})
    scores = scores.assign(model="m", label="1", n_ref=1, SEN=1.0, PPV=1.0)
    records = subgroup_means(scores, read_characteristics(tmp_path / "cases.csv"))
    assert [(r["characteristic"], r["level"], r["mean"]) for r in records if r["metric"] == "Dice"] == [
        ("Internal structure", "4", 0.5),
        ("Internal structure", "not given", 0.9),
        ("Margin", "3", 0.5),
        ("Margin", "5", 0.9),
        ("Diameter", "under 6 mm", 0.5),
        ("Diameter", "6 to under 8 mm", 0.9),
        ("Slice thickness", "over 1, up to 2 mm", 0.5),
        ("Slice thickness", "over 2 mm", 0.9),
    ]


def test_a_rating_that_is_none_is_named(tmp_path):
    (tmp_path / "cases.csv").write_text("case,patient,texture\na,p,solid\n")
    with pytest.raises(AlkunetError, match="the texture of 'a' is 'solid'"):
        read_characteristics(tmp_path / "cases.csv")
