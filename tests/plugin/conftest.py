import shutil

import pytest

from tests.nnunet import Workspace


@pytest.fixture(scope="session")
def planned(tmp_path_factory):
    """Dataset 1: ten small cases of five patients, preprocessed, with no split yet. Not to be changed."""
    workspace = Workspace(tmp_path_factory.mktemp("planned"))
    folder = workspace.write_dataset(1, [(16, 16, 24)] * 10)
    (folder / "cases.csv").write_text("case,patient\n" + "".join(f"case{k},patient{k // 2}\n" for k in range(10)))
    workspace.plan(1)
    workspace.configure(1, "3d_fullres", batch_size=2)
    workspace.add_tiny(1)
    return workspace


@pytest.fixture
def workspace(planned, tmp_path):
    """A copy of `planned`, under a path with a space in it."""
    return Workspace(shutil.copytree(planned.root, tmp_path / "my work"))
