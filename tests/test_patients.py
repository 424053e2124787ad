import pytest

from nnunetv2_alkunet.core.errors import AlkunetError
from nnunetv2_alkunet.datasets.patients import patients_by_name, read_patients

SURNAMES = ("Adams", "Baker", "Clark", "Davis", "Evans")
TWO_SCANS_EACH = {
    "{patient}_*": [[f"{name}_2021{month}14" for month in ("07", "11")] for name in SURNAMES],
    "*_{patient}": [[f"2021{month}0{k}_P00{k}" for month in ("07", "11")] for k in range(5)],
    "{patient}_2019*": [[f"UCL0{k}_2019{month}0{k}" for month in ("08", "12")] for k in range(5)],
    "scan?_{patient}": [[f"scan{scan}_patient{k}" for scan in (1, 2)] for k in range(5)],
    "{patient}?": [[f"p{k}a", f"P{k}b"] for k in range(5)],
    "{patient}_{patient}_*": [[f"{site}_{k}_{scan}" for scan in (1, 2)] for site in "AB" for k in range(3)],
}


def groups_of(groups, pattern=None):
    patients = patients_by_name([name for group in groups for name in group], pattern, "Give a table.")
    return [[name for name in patients if patients[name] == patient] for patient in dict.fromkeys(patients.values())]


@pytest.mark.parametrize(
    "groups",
    [
        [["liver_001"], ["liver_002"], ["liver_010"]],
        [["LUNG1-001"], ["LUNG1-002"]],
        [["Adams_20210714"], ["Baker_20210801"]],
        [["1.3.6.1.4.100"], ["1.3.6.1.4.101"]],
        [["-"], ["肺"]],
        [["P01", "p1"], ["p2"]],
        [["LIDC_0003_01", "LIDC_0003_02"], ["LIDC_0004_01"]],
        [["LUNA_123_01", "LUNA_123_02"], ["LUNA_124_01"]],
        [["sub-01_ses-1", "sub-01_ses-2"], ["sub-02_ses-1"]],
    ],
)
def test_plain_names_and_known_conventions_need_no_table(groups):
    assert groups_of(groups) == groups


@pytest.mark.parametrize("pattern", TWO_SCANS_EACH)
def test_other_names_need_a_pattern(pattern):
    groups = TWO_SCANS_EACH[pattern]
    with pytest.raises(AlkunetError, match=r"(?s)Some patterns that fit.*patients: one has.*Give a table"):
        groups_of(groups)
    assert groups_of(groups, pattern) == groups


@pytest.mark.parametrize(
    "names", [["p1", "p1_2", "p2"], ["p1", "p1_2"], ["AdamsPre", "AdamsPost", "Baker"], ["Adams_7", "8_Adams", "Lee_9"]]
)
def test_a_word_or_number_that_only_some_names_share_is_doubt_enough(names):
    with pytest.raises(AlkunetError, match="do not tell for sure"):
        groups_of([names])


@pytest.mark.parametrize(("pattern", "cause"), [("*_*", "needs {patient}"), ("{patient}-*", "does not fit a_1")])
def test_a_pattern_must_name_every_cases_patient(pattern, cause):
    with pytest.raises(AlkunetError, match=cause):
        groups_of([["a_1", "b-1"]], pattern)


def test_names_that_look_the_same_are_one_patient(tmp_path):
    (tmp_path / "cases.csv").write_text("case,patient\na,Zo\u00eb 1\nb,ZOE\u0308\u00a0 1\u200b\n", encoding="utf-8")
    assert read_patients(tmp_path / "cases.csv") == {"a": "Zo\u00eb 1", "b": "Zo\u00eb 1"}


@pytest.mark.parametrize(("rows", "cause"), [("a,\n", "'a' has no patient"), ("a,p\na,q\n", "two patients")])
def test_a_case_needs_exactly_one_patient(tmp_path, rows, cause):
    (tmp_path / "cases.csv").write_text("case,patient\n" + rows)
    with pytest.raises(AlkunetError, match=cause):
        read_patients(tmp_path / "cases.csv")
