"""Two CPU processes over gloo stand in for `-num_gpus 2`."""

import json
import os

import pytest
import torch
import torch.distributed as dist

from tests.nnunet import TRAINER, in_new_process


def train_rank(rank, folder, variables):
    os.environ.update(variables)
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    from nnunetv2.run.run_training import get_trainer_from_args

    torch.set_num_threads(1)
    dist.init_process_group("gloo", init_method=f"file://{folder}/meeting", rank=rank, world_size=2)
    trainer = get_trainer_from_args("1", "tiny", 0, TRAINER, device=torch.device("cpu"))
    trainer.initialize()
    with torch.no_grad():
        next(trainer.network.parameters()).add_(rank)
    seen, step = [], trainer.train_step
    trainer.train_step = lambda batch: seen.append(batch["data"]) or step(batch)
    first = next(trainer.network.parameters()).clone()
    trainer.run_training()
    trainer.perform_actual_validation()
    torch.save((seen, first, list(trainer.network.parameters())), folder / f"rank{rank}.pt")


@pytest.mark.parametrize("batch_dice", [False, True])
def test_ranks_draw_different_samples_and_end_with_equal_weights(workspace, tmp_path, batch_dice):
    workspace.add_tiny(1, batch_size=4, batch_dice=batch_dice)
    processes = [in_new_process(train_rank, rank, tmp_path, workspace.variables) for rank in (0, 1)]
    for process in processes:
        process.join(300)
        process.kill()
    assert [process.exitcode for process in processes] == [0, 0]

    (seen0, first, weights0), (seen1, _, weights1) = (torch.load(tmp_path / f"rank{rank}.pt") for rank in (0, 1))
    assert [len(batch) for batch in seen0 + seen1] == [2, 2, 2, 2]
    assert not any(torch.equal(ours, theirs) for ours, theirs in zip(seen0, seen1, strict=True))
    assert not torch.equal(weights0[0], first)
    assert all(torch.equal(ours, theirs) for ours, theirs in zip(weights0, weights1, strict=True))
    summary = json.loads((workspace.model(1) / "fold_0/validation/summary.json").read_text())
    assert len(summary["metric_per_case"]) == 2
