import shutil

import pytest

from tests.nnunet import Workspace


@pytest.fixture(scope="session")
def trained(tmp_path_factory):
    """Two folds of a tiny model of two channels and two classes, trained until its masks are not trivial."""
    workspace = Workspace(tmp_path_factory.mktemp("trained"))
    workspace.write_dataset(1, [(16, 16, 24)] * 5, channels=("CT", "PET"), classes=2)
    workspace.plan(1)
    workspace.add_tiny(1, steps_per_epoch=25, recipe={"learning_rate": 0.02})
    for fold in (0, 1):
        workspace.train(1, "tiny", fold)
    # Smaller than the patch, several tiles, and another spacing.
    workspace.write_dataset(2, [(12, 15, 20), (20, 16, 33)], channels=("CT", "PET"), classes=2)
    other = workspace.write_dataset(3, [(9, 20, 30)], spacing_xyz=(0.8, 0.8, 2), channels=("CT", "PET"), classes=2)
    for file in (other / "imagesTr").iterdir():
        file.rename(workspace.raw / "Dataset002_Balls/imagesTr" / file.name.replace("case0", "case2"))
    return workspace


@pytest.fixture
def images(trained, tmp_path):
    return shutil.copytree(trained.raw / "Dataset002_Balls/imagesTr", tmp_path / "my imagés")
