"""Each way of installing lets nnU-Net find the plugin from outside the checkout, with no variable set for it."""

import os
import shutil
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import pytest

from tests.nnunet import TRAINER, Workspace

CHECKOUT = Path(__file__).parent.parent
# nnU-Net's own scripts would start this environment's Python, so their entry points are called instead.
TRAIN_AND_PREDICT = f"""
import multiprocessing, sys
from nnunetv2.inference.predict_from_raw_data import predict_entry_point
from nnunetv2.run.run_training import run_training_entry

forking = multiprocessing.get_context("fork")  # saves each worker the seconds of importing
multiprocessing.get_context = lambda method=None: forking
multiprocessing.cpu_count = lambda: 1
images = sys.argv[1]
sys.argv = "train 1 tiny 0 -tr {TRAINER} -device cpu".split()
run_training_entry()
sys.argv = "predict -d 1 -c tiny -f 0 -tr {TRAINER} -device cpu -npp 0 -nps 0 --disable_tta -o masks -i".split()
sys.argv.append(images)
predict_entry_point()
print("loaded from", sys.modules["nnunetv2_alkunet"].__file__)
"""


def run(*command, **options):
    result = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    """What the package is built from, as a repository of its own."""
    folder = tmp_path_factory.mktemp("source")
    for name in ("nnunetv2_alkunet", "dataset_conversion"):
        shutil.copytree(CHECKOUT / name, folder / name, ignore=shutil.ignore_patterns("__pycache__"))
    for file in filter(Path.is_file, CHECKOUT.glob("[!.]*")):
        shutil.copy(file, folder)
    for command in (
        ["init"],
        ["add", "."],
        ["-c", "user.name=test", "-c", "user.email=test@localhost", "commit", "-m."],
    ):
        run("git", *command, cwd=folder)
    return folder


@pytest.fixture(scope="module")
def planned(tmp_path_factory):
    workspace = Workspace(tmp_path_factory.mktemp("planned"))
    workspace.write_dataset(1, [(16, 16, 24)] * 5)
    workspace.plan(1)
    workspace.add_tiny(1)
    return workspace


def bare_environment(folder):
    """A Python that sees this one's packages but not its `.pth` files, and so not the plugin."""
    venv.create(folder, symlinks=True)
    (next(folder.glob("lib/*/site-packages")) / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    return folder / "bin/python"


@pytest.mark.parametrize("way", ["wheel", "editable", "git"])
def test_trains_and_predicts_after_installing(way, source, planned, tmp_path):
    python = bare_environment(tmp_path / "environment")
    if way == "wheel":  # by way of a source archive, as a release is built
        run(python, "-m", "build", "--no-isolation", "--skip-dependency-check", "-o", tmp_path, source)
    what = {"wheel": list(tmp_path.glob("*.whl")), "editable": ["-e", source], "git": [f"git+{source.as_uri()}"]}[way]
    run(python, "-m", "pip", "install", "--no-deps", "--no-build-isolation", "--no-index", "--ignore-installed", *what)

    homes = {
        "nnUNet_raw": planned.raw,
        "nnUNet_preprocessed": planned.preprocessed,
        "nnUNet_results": tmp_path / "models",
    }
    variables = {"PATH": os.environ["PATH"], "HOME": str(tmp_path), **{key: str(home) for key, home in homes.items()}}
    output = run(
        python, "-c", TRAIN_AND_PREDICT, planned.raw / "Dataset001_Balls/imagesTr", cwd=tmp_path, env=variables
    )
    assert f"loaded from {source if way == 'editable' else tmp_path / 'environment'}" in output
    assert len(list((tmp_path / "masks").glob("*.nii.gz"))) == 5
    assert "demo" in run(python.with_name("alkunet"), "--help", cwd=tmp_path, env=variables)


def test_without_the_pth_file_the_external_folder_or_an_import_serves(source, tmp_path):
    script = """
import sys
from nnunetv2.utilities.find_objects import recursive_find_trainer_class_by_name as find
from nnunetv2.training.nnUNetTrainer import nnUNetTrainer as stock
assert not hasattr(stock, "nnUNetTrainerALKUNet")
assert find("nnUNetTrainerALKUNet_37epochs").named == {"epochs": 37}
assert hasattr(stock, "nnUNetTrainerALKUNet")  # the package is imported by now
assert not any(hasattr(stock, "nnUNetTrainerALKUNet" + ending) for ending in ("_0epochs", "Slow", "_epochs"))

import nnunetv2_alkunet.plugin.names as names
names.find_class = lambda name: names.absent
try:
    hasattr(stock, "nnUNetTrainerALKUNet")
except ImportError as error:
    print(error)
"""
    variables = {"PYTHONPATH": str(source), "nnUNet_extTrainer": str(source / "nnunetv2_alkunet/plugin/external")}
    output = run(
        bare_environment(tmp_path / "environment"), "-c", script, cwd=tmp_path, env={**os.environ, **variables}
    )
    assert "nnunetv2_alkunet failed to load" in output


def test_import_and_help_load_no_torch():
    script = """
import sys, nnunetv2_alkunet
from nnunetv2_alkunet.cli.main import app
app(["--help"], standalone_mode=False)
print("loaded:", sorted({"torch", "nnunetv2", "numpy"} & set(sys.modules)))
"""
    assert "loaded: []" in run(sys.executable, "-c", script)


@pytest.mark.parametrize(
    ("words", "variables", "spins"),
    [
        (f"-tr {TRAINER} -device cpu", {}, "500"),
        (f"-tr {TRAINER} -device cpu", {"OMP_WAIT_POLICY": "ACTIVE"}, "None"),
        (f"-tr {TRAINER}", {}, "None"),
        ("-tr nnUNetTrainer -device cpu", {}, "None"),
    ],
)
def test_only_our_trainers_on_a_cpu_change_how_threads_wait(words, variables, spins):
    script = "import os; print(os.environ.get('GOMP_SPINCOUNT'))"
    assert run(sys.executable, "-c", script, *words.split(), env=variables).strip() == spins
