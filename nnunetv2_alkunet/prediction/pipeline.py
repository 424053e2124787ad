"""Cases in, files out: threads read ahead and write behind while the device predicts."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from batchgenerators.utilities.file_and_folder_operations import save_pickle
from nnunetv2.inference.export_prediction import convert_predicted_logits_to_segmentation_with_correct_shape
from torch import Tensor
from tqdm import tqdm

from nnunetv2_alkunet.core.errors import AlkunetError
from nnunetv2_alkunet.core.files import written_whole
from nnunetv2_alkunet.core.threads import cores, forked, mapped_ahead
from nnunetv2_alkunet.imaging import written_image
from nnunetv2_alkunet.prediction.models import TrainedModel
from nnunetv2_alkunet.prediction.tiling import SlidingWindow

MOST_THREADS, MOST_CASES_AHEAD, VOXELS_AHEAD = 6, 32, 2**26


@dataclass(frozen=True)
class Prepared:
    """A case as one model takes it, and nnU-Net's record of the way back to its own grid."""

    image: np.ndarray
    properties: dict[str, Any]


def predict_cases(
    models: Sequence[TrainedModel],
    cases: Sequence[str],
    read: Callable[[str], Sequence[Prepared]],
    folder: Path,
    device: torch.device,
    *,
    save_probabilities: bool,
    largest_voxels: int,
    step: float = 0.5,
    mirror: bool = True,
    sources: Mapping[str, Path] | None = None,
    on_written: Callable[[str], None] = lambda case: None,
) -> dict[str, str]:
    """Write each case's mask into `folder`, and return why any case has none.

    `read` prepares a case for each model. Several models are averaged as `nnUNetv2_ensemble` does it: as probabilities,
    on the case's own grid. `largest_voxels`, a rough size of the largest case, decides how many are held at once.
    A mask is placed as the header of its case's file in `sources` places it.
    """
    failures: dict[str, str] = {}

    def try_to_read(case: str) -> Sequence[Prepared]:
        try:
            return read(case)
        except AlkunetError as error:
            failures[case] = str(error)
            return []

    def try_to_write(job: tuple[str, Sequence[dict[str, Any]], Sequence[Tensor]]) -> None:
        case, properties, logits = job
        if all(each.isfinite().all() for each in logits):
            source = (sources or {}).get(case)
            _write(models, properties, logits, folder / case, source, save_probabilities=save_probabilities)
            on_written(case)
        else:
            failures[case] = "the network's output is not finite: the weights are broken, or the image's values extreme"

    def readable() -> Iterator[tuple[str, Sequence[Prepared]]]:
        results = mapped_ahead(try_to_read, cases, threads, ahead)
        return ((case, prepared) for case, prepared in zip(cases, results, strict=True) if prepared)

    def logits_of(index: int) -> Iterator[Tensor]:
        window = SlidingWindow(models[index], device, step=step, mirror=mirror)
        return window.logits_of(prepared[index].image for _, prepared in copies[index])

    ahead = min(MOST_CASES_AHEAD, max(2, VOXELS_AHEAD // max(1, largest_voxels)))
    threads = min(MOST_THREADS, cores(), ahead)
    originals, *copies = forked(readable(), len(models) + 1)
    jobs = (
        (case, [each.properties for each in prepared], logits)
        for (case, prepared), *logits in zip(originals, *map(logits_of, range(len(models))), strict=True)
    )
    # cuDNN's search for the best algorithm takes longer than it saves on most jobs.
    with torch.backends.cudnn.flags(enabled=True, benchmark=False, allow_tf32=True):
        for _ in tqdm(mapped_ahead(try_to_write, jobs, threads, ahead), total=len(cases), unit="case", disable=None):
            pass
    return dict(sorted(failures.items()))


def _write(
    models: Sequence[TrainedModel],
    properties: Sequence[dict[str, Any]],
    logits: Sequence[Tensor],
    stem: Path,
    source: Path | None,
    *,
    save_probabilities: bool,
) -> None:
    first, needs_probabilities = models[0], save_probabilities or len(models) > 1
    results = [
        convert_predicted_logits_to_segmentation_with_correct_shape(
            values,
            model.plans,
            model.quick_configuration,
            model.labels,
            record,
            needs_probabilities,
            torch.get_num_threads(),
        )
        for model, record, values in zip(models, properties, logits, strict=True)
    ]
    mask = results[0]
    if needs_probabilities:
        mask, probabilities = results[0]
        if len(models) > 1:
            probabilities = sum(result[1] for result in results) / len(models)
            mask = first.labels.convert_probabilities_to_segmentation(probabilities)
    if save_probabilities:
        with written_whole(f"{stem}.npz") as partial:
            np.savez_compressed(partial, probabilities=probabilities)
            save_pickle(properties[0], partial.with_suffix(".pkl"))
    with written_image(f"{stem}{first.file_ending}", source=source) as partial:
        first.plans.image_reader_writer_class().write_seg(mask, str(partial), properties[0])
