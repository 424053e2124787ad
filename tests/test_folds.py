import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from nnunetv2_alkunet.core.errors import AlkunetError
from nnunetv2_alkunet.core.tables import read_table
from nnunetv2_alkunet.datasets.folds import patient_grouped_folds
from nnunetv2_alkunet.datasets.patients import read_patients


@given(st.lists(st.lists(st.floats(1, 1e4), min_size=1, max_size=9), min_size=5, max_size=30), st.booleans())
def test_folds_partition_the_cases_and_never_split_a_patient(sizes_of_patients, by_size):
    size = {f"{p}_{n}": size for p, sizes in enumerate(sizes_of_patients) for n, size in enumerate(sizes)}
    patient = {case: case.split("_")[0] for case in size}
    folds = patient_grouped_folds(patient, size if by_size else None)
    assert sorted(case for fold in folds for case in fold["val"]) == sorted(size)
    for fold in folds:
        assert fold["val"]
        assert sorted(fold["train"] + fold["val"]) == sorted(size)
        assert not {patient[case] for case in fold["train"]} & {patient[case] for case in fold["val"]}
    assert folds == patient_grouped_folds(dict(reversed(patient.items())), size if by_size else None)


def test_real_nodules_are_spread_evenly_by_number_and_size(real_data):
    table = real_data / "luna16-cubes/cases.csv"
    size = {row["case"]: float(row["native_volume_mm3"]) for row in read_table(table, ["case"])}
    folds = patient_grouped_folds(read_patients(table), size)
    assert np.ptp([len(fold["val"]) for fold in folds]) <= 3
    for fold in folds:
        quartiles = np.percentile([size[case] for case in fold["val"]], [25, 50, 75])
        assert quartiles == pytest.approx(np.percentile(list(size.values()), [25, 50, 75]), rel=0.15)


def test_too_few_patients_are_told_to_train_on_all():
    with pytest.raises(AlkunetError, match=r"there are 4.*fold 'all'"):
        patient_grouped_folds(dict(zip("12345", "abcdD", strict=True)))
