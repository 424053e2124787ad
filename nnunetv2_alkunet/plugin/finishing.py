"""What a trainer leaves beside its checkpoint: the validation cases' predictions and scores, and the run's cost."""

import math
from contextlib import nullcontext
from itertools import count
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist

from nnunetv2_alkunet.core.errors import AlkunetError
from nnunetv2_alkunet.core.outputs import Outputs
from nnunetv2_alkunet.datasets.training_log import TrainingRecord
from nnunetv2_alkunet.evaluation import evaluate
from nnunetv2_alkunet.plugin.data import image_and_properties
from nnunetv2_alkunet.prediction.models import TrainedModel
from nnunetv2_alkunet.prediction.pipeline import Prepared, predict_cases

PROGRESS_LINES = 10


def write_training_record(trainer: Any) -> None:
    TrainingRecord(
        parameters=sum(parameter.numel() for parameter in trainer.network.parameters()),
        device=torch.cuda.get_device_name(trainer.device) if trainer.device.type == "cuda" else "CPU",
        training_seconds=round(trainer.training_seconds, 1),
        epochs=trainer.current_epoch,
        steps_per_epoch=trainer.recipe.steps_per_epoch,
        batch_size=trainer.recipe.batch_size,
    ).write(Path(trainer.output_folder))


def validate(trainer: Any, *, save_probabilities: bool) -> None:
    """Predict the fold's validation cases into `validation/`, each rank its share, and score them.

    The folder gets its name when all cases are in it: `nnUNetv2_find_best_configuration` would score any part of them.
    """
    folder = Path(trainer.output_folder) / "validation"
    outputs = Outputs(folder.parent, folder.name)
    with outputs.writing() if trainer.local_rank == 0 else nullcontext():
        # Ensembling needs the probabilities, and they must be of these weights.
        cases = _predict(trainer, outputs.staged, save_probabilities=save_probabilities or any(folder.glob("*.npz")))
        if trainer.local_rank == 0:
            if aside := outputs.publish_as_folder():
                trainer.print_to_log_file(f"The earlier validation is now in {aside}; delete it if not needed.")
            _score(trainer, folder, cases)


def _predict(trainer: Any, folder: Path, *, save_probabilities: bool) -> list[str]:
    cases = sorted(trainer.do_split()[1])
    ranks = dist.get_world_size() if trainer.is_ddp else 1
    if trainer.is_ddp:
        decision = [save_probabilities]
        dist.broadcast_object_list(decision)
        save_probabilities = decision[0]

    dataset = trainer.dataset_class(trainer.preprocessed_dataset_folder, cases)

    def read(case: str) -> list[Prepared]:
        return [Prepared(*image_and_properties(dataset, case))]

    model = TrainedModel(
        networks=[trainer.bare_network],
        plans=trainer.plans_manager,
        configuration=trainer.configuration_manager,
        dataset_json=trainer.dataset_json,
        mirror_axes=trainer.inference_allowed_mirroring_axes or (),
    )
    own, done = cases[trainer.local_rank :: ranks], count(1)

    def log_progress(_: str) -> None:
        if (number := next(done)) % math.ceil(len(own) / PROGRESS_LINES) == 0 or number == len(own):
            trainer.print_to_log_file(f"Final validation: {number} of {len(own)} cases")

    trainer.print_to_log_file(f"Final validation of {len(cases)} cases")
    failures = predict_cases(
        [model],
        own,
        read,
        folder,
        trainer.device,
        save_probabilities=save_probabilities,
        largest_voxels=model.usual_voxels,
        on_written=log_progress,
    )
    if failures:
        raise AlkunetError("validation failed:\n" + "\n".join(f"  {case}: {why}" for case, why in failures.items()))
    if trainer.is_ddp:
        dist.barrier()
    return cases


def _score(trainer: Any, folder: Path, cases: list[str]) -> None:
    references = Path(trainer.preprocessed_dataset_folder_base) / "gt_segmentations"
    # By index, as it was trained: nnU-Net accepts a label whose origin or direction differs from its image's.
    options = {"dataset_json": trainer.dataset_json, "cases": cases, "overlap_only": True, "by_index": True}
    summary = evaluate(references, folder, folder / "summary.json", **options)
    for label, means in summary["mean"].items():
        trainer.logger.log_summary(f"final_val/class_{label}_dice", means["Dice"])
    means = summary["foreground_mean"]
    trainer.logger.log_summary("final_val/foreground_dice", means["Dice"])
    trainer.print_to_log_file("Validation complete")
    trainer.print_to_log_file("Mean Validation Dice: ", means["Dice"])
    trainer.print_to_log_file(f"Mean Validation PPV: {means['PPV']:.4f}, SEN: {means['SEN']:.4f}")
