"""pyproject.toml names all that the source imports, each with the oldest release that works."""

import ast
import sys
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

tomllib = pytest.importorskip("tomllib" if sys.version_info >= (3, 11) else "tomli")

ROOT = Path(__file__).parents[1]
OWN = ("nnunetv2_alkunet", "dataset_conversion", "_alkunet_hook")
INSTALLED_AS = {"PIL": "pillow", "skimage": "scikit-image"}
COMES_WITH_TORCH = "triton"  # each build of PyTorch pins its own, or has none


@pytest.fixture(scope="module")
def requirements():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]
    extras = [line for name, lines in project["optional-dependencies"].items() if name != "dev" for line in lines]
    return {canonicalize_name(each.name): each for each in map(Requirement, [*project["dependencies"], *extras])}


def imported_packages():
    for file in [file for name in OWN for pattern in (f"{name}.py", f"{name}/**/*.py") for file in ROOT.glob(pattern)]:
        for node in ast.walk(ast.parse(file.read_text("utf-8"))):
            if isinstance(node, ast.Import):
                yield from (alias.name.partition(".")[0] for alias in node.names)
            elif isinstance(node, ast.ImportFrom) and not node.level:
                yield node.module.partition(".")[0]


def test_each_imported_package_is_declared(requirements):
    packages = set(imported_packages()) - sys.stdlib_module_names - {*OWN, COMES_WITH_TORCH}
    assert {"torch", "PIL", "submitit"} <= packages
    assert {canonicalize_name(INSTALLED_AS.get(name, name)) for name in packages} - requirements.keys() == set()


def test_each_dependency_has_a_lower_bound(requirements):
    operators = {name: {bound.operator for bound in each.specifier} for name, each in requirements.items()}
    assert [name for name in operators if ">=" not in operators[name]] == []


def test_highdicom_is_one_that_writes_our_objects(requirements):
    assert "0.27.0" not in requirements["highdicom"].specifier
