"""Each public name has a docstring with an example, and the example runs."""

import doctest
import pkgutil
import shutil
from importlib import import_module
from importlib.metadata import version

import numpy as np
import pytest
from typer.testing import CliRunner

import dataset_conversion
import nnunetv2_alkunet
from dataset_conversion.phantoms import write_phantom_luna16
from nnunetv2_alkunet import experiment, imaging
from nnunetv2_alkunet.cli.main import app
from nnunetv2_alkunet.core.tables import write_table
from nnunetv2_alkunet.formats.luna_tables import AXES, DIAMETER, SCAN
from tests.conversion.helpers import download
from tests.evaluation.masks import ball, write_masks
from tests.measuring.visits import A, visit
from tests.nnunet import Workspace
from tests.segmenting.scenes import FIRST, GRID, SECOND, two_balls

PACKAGES = (nnunetv2_alkunet, imaging, experiment, dataset_conversion)
PUBLIC = {name: getattr(package, name) for package in PACKAGES for name in package.__all__}


@pytest.fixture(scope="module")
def workspace(tmp_path_factory):
    workspace = Workspace(root := tmp_path_factory.mktemp("examples"))
    shutil.copytree(workspace.write_dataset(1, [(16, 16, 16)] * 5) / "imagesTr", root / "crops")
    workspace.plan(1)
    workspace.add_tiny(1)
    workspace.train(1)
    imaging.write_volume(two_balls(), root / "ct.nii.gz")
    imaging.write_volume(imaging.Volume(two_balls().voxels_zyx > -400, GRID), root / "mask.nii.gz")
    for name, radius_mm in (("then", 4), ("now", 5)):
        imaging.write_volume(visit({A: radius_mm}), root / f"{name}.nii.gz")
    for folder, name in (("scans", "ct"), ("masks", "mask")):
        (root / "own" / folder).mkdir(parents=True)
        shutil.copy(root / f"{name}.nii.gz", root / "own" / folder / "chest.nii.gz")
    for folder in ("references", "predictions"):
        write_masks(root / folder, {"a": ball(4)})
    balls = [("ct", *FIRST, 11), ("ct", *SECOND, 16)]
    write_table([dict(zip((SCAN, *AXES, DIAMETER), row, strict=True)) for row in balls], root / "annotations.csv")
    write_phantom_luna16(root / "luna16", scans=1)
    download(root / "luna16", root / "LIDC-IDRI", [1])
    return workspace


@pytest.mark.parametrize("name", PUBLIC)
def test_the_example_runs(name, workspace, monkeypatch):
    monkeypatch.chdir(workspace.root)
    for variable, value in workspace.variables.items():
        monkeypatch.setenv(variable, value)
    names = PUBLIC | {"np": np, "model_folder": workspace.model(1)}
    example = doctest.DocTestParser().get_doctest(PUBLIC[name].__doc__, names, name, None, 0)
    assert example.examples
    if name == "demo":
        return  # it takes a minute, so tests/test_demo.py runs it once for both
    assert not doctest.DocTestRunner().run(example).failed


def test_a_function_keeps_its_name_when_a_package_of_that_name_loads():
    for module in pkgutil.iter_modules(nnunetv2_alkunet.__path__):
        import_module(f"nnunetv2_alkunet.{module.name}")
    assert callable(nnunetv2_alkunet.export)
    assert import_module("nnunetv2_alkunet.report").compare is nnunetv2_alkunet.compare


def test_the_version_is_the_installed_one():
    assert nnunetv2_alkunet.__version__ == version("nnunetv2_alkunet")
    assert nnunetv2_alkunet.__version__ in CliRunner().invoke(app, ["--version"]).output
