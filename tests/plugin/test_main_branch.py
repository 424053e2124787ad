"""nnU-Net's main branch, as far as stand-ins for its differences from 2.8.1 can show it."""

import pickle
import shutil

import pytest
import torch
import torch.distributed as dist

from tests.nnunet import TRAINER, Workspace, in_new_process


def load_cases_without_properties():
    from nnunetv2.training.dataloading.nnunet_dataset import nnUNetDatasetBlosc2

    load_case = nnUNetDatasetBlosc2.load_case
    nnUNetDatasetBlosc2.load_case = lambda dataset, name: load_case(dataset, name)[:3]


def move_locations_out_of_the_properties(folder):
    for file in folder.glob("*.pkl"):
        properties = pickle.loads(file.read_bytes())
        properties.pop("class_locations", None)
        file.write_bytes(pickle.dumps(properties))
    (folder / "fg_sampling").mkdir(exist_ok=True)
    (folder / "fg_sampling/locations.b2nd").touch()


def test_its_cases_train_to_the_same_weights_and_masks(tmp_path):
    released = Workspace(tmp_path / "released")
    labels = {"background": 0, "whole": [1, 2], "core": 2, "ignore": 3}
    released.write_dataset(1, [(24, 30, 36)] * 5, classes=2, labels=labels, regions_class_order=[1, 2])
    released.plan(1)
    released.add_tiny(1, patch_size=[16, 16, 32])
    main = Workspace(shutil.copytree(released.root, tmp_path / "main"), before=load_cases_without_properties)
    move_locations_out_of_the_properties(main.preprocessed / "Dataset001_Balls/nnUNetPlans_3d_fullres")

    weights, masks = [], []
    for workspace in (released, main):
        assert "they stay there" in workspace.train(1, "tiny", "all")
        fold = workspace.model(1) / "fold_all"
        weights.append(torch.load(fold / "checkpoint_final.pth", weights_only=False)["network_weights"])
        masks.append((fold / "validation/case0.nii.gz").read_bytes())
    torch.testing.assert_close(*weights, atol=0, rtol=0)
    assert masks[0] == masks[1]


def train_as_the_only_rank_of_a_machine(rank, folder, variables):
    with pytest.MonkeyPatch.context() as patch:
        for name, value in {**variables, "GLOO_SOCKET_IFNAME": "lo"}.items():
            patch.setenv(name, value)
        from nnunetv2.run.run_training import get_trainer_from_args
        from nnunetv2.training.nnUNetTrainer import nnUNetTrainer as stock

        initialise = stock.nnUNetTrainer.__init__

        def initialise_and_count_within_the_machine(trainer, *arguments):
            initialise(trainer, *arguments)
            trainer.local_rank = 0

        patch.setattr(stock.nnUNetTrainer, "__init__", initialise_and_count_within_the_machine)
        torch.set_num_threads(1)
        dist.init_process_group("gloo", init_method=f"file://{folder}/meeting", rank=rank, world_size=2)
        trainer = get_trainer_from_args("1", "tiny", "all", TRAINER, device=torch.device("cpu"))
        trainer.initialize()
        trainer.lock_folder()
        dist.barrier()
        torch.save(trainer.get_dataloaders()[0].make(0, 2, (16, 16, 16))[0], folder / f"rank{rank}.pt")


def test_ranks_on_two_machines_share_the_folder_and_draw_different_samples(workspace, tmp_path):
    arguments = (tmp_path, workspace.variables)
    processes = [in_new_process(train_as_the_only_rank_of_a_machine, rank, *arguments) for rank in (0, 1)]
    for process in processes:
        process.join(120)
        process.kill()
    assert [process.exitcode for process in processes] == [0, 0]
    assert not torch.equal(*(torch.load(tmp_path / f"rank{rank}.pt") for rank in (0, 1)))
