import shutil

import pytest

from dataset_conversion.phantoms import write_phantom_luna16


@pytest.fixture(autouse=True)
def raw(raw):
    """Every test here has it."""
    return raw


@pytest.fixture(scope="session")
def phantoms(tmp_path_factory):
    """Six scans, 2.25.10000 to 2.25.10005, with three listed nodules each. Not to be changed."""
    folder = tmp_path_factory.mktemp("phantoms")
    write_phantom_luna16(folder, scans=6, seed=0)
    return folder


@pytest.fixture
def luna(phantoms, tmp_path):
    """A copy of the first two phantoms, in `subset0` and `subset1`."""
    return shutil.copytree(phantoms, tmp_path / "luna", ignore=shutil.ignore_patterns("subset[2-9]", "00[2-9].xml"))
