"""`alkunet predict`: what `nnUNetv2_predict` and `nnUNetv2_ensemble` write, in one resumable go."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch

from nnunetv2_alkunet.core.errors import AlkunetError
from nnunetv2_alkunet.core.resuming import fingerprint
from nnunetv2_alkunet.imaging import image_name
from nnunetv2_alkunet.prediction.inputs import find_cases, prepare
from nnunetv2_alkunet.prediction.models import TrainedModel, find_checkpoints, is_detector, load_model
from nnunetv2_alkunet.prediction.pipeline import predict_cases
from nnunetv2_alkunet.training.checkpoints import FINAL
from nnunetv2_alkunet.training.devices import check_device
from nnunetv2_alkunet.workflows.predict_folder import OutputFolder


@dataclass(frozen=True)
class Prediction:
    """What became of each case."""

    written: list[str]
    kept: list[str]  # finished by an earlier run
    failed: dict[str, str]  # case: cause
    scans: dict[str, str] = field(default_factory=dict)  # whose each case is, where its name does not tell
    notes: list[str] = field(default_factory=list)


def predict(
    images: str | Path,
    output: str | Path,
    models: str | Path | Sequence[str | Path],
    *,
    folds: Sequence[int | str] | None = None,
    checkpoint: str = FINAL,
    save_probabilities: bool = False,
    mirror: bool = True,
    step_size: float = 0.5,
    device: str | None = None,
    overwrite: bool = False,
    any_image: bool = False,
) -> Prediction:
    """Segment every case in the folder `images` with one model folder, or with the ensemble of several.

    A model of one channel also takes DICOM and files of any name, and `images` may then be a file or a zip.
    A case that cannot be predicted is listed in the result, and the others finish. Cases that an earlier call finished
    with the same images, weights and options are kept. Other predictions in `output` are refused, unless `overwrite`.
    So are images of another kind than the model was trained on, unless `any_image`.

    >>> predict("crops", "masks", model_folder, mirror=False, device="cpu").failed
    {}
    """
    images, output = Path(images), Path(output)
    if not 0 < step_size <= 1:
        raise AlkunetError(f"the step size is a share of the patch, above 0 and up to 1, not {step_size}")
    if images.resolve() == output.resolve():
        raise AlkunetError(f"{output} holds the images: write the masks to another folder")
    if (output / "plans.json").exists() and any(output.glob("fold_*/checkpoint_*")):
        raise AlkunetError(f"{output} holds a model, whose plans.json would be replaced: choose another folder")
    chosen = _device(device)
    folders = [Path(models)] if isinstance(models, str | Path) else [Path(model) for model in models]
    if not folders:
        raise AlkunetError("no model was given: name at least one model folder")
    files = [find_checkpoints(folder, folds, checkpoint) for folder in folders]
    if detectors := [each[0].parent.parent for each in files if is_detector(each[0])]:
        raise AlkunetError(f"{detectors[0]} is a detector, and draws no masks: give it to alkunet segment --detector")
    loaded = [load_model(each) for each in files]
    _check_alike(folders, loaded)
    for model_folder, model in zip(folders, loaded, strict=True):
        if model.is_for_clicks and not any_image:
            raise AlkunetError(
                f"{model_folder} was trained to outline what lies at a click, and cannot be slid over an image: use "
                "alkunet export, and then alkunet segment --model"
            )
    cases, notes = find_cases(images, loaded[0], output)
    files_of_case = {name: case.files for name, case in cases.items()}
    place, has_dicom = str(images.resolve()), any(case.is_dicom for case in cases.values())

    run = {
        "images": fingerprint([], place) if has_dicom else place,  # such a folder often bears its patient's name
        "checkpoints": [[[str(file.resolve()), file.stat().st_mtime_ns] for file in each] for each in files],
        "mirror": mirror,
        "step_size": step_size,
    }
    # A compressed CT has about a byte a voxel. The images may be far larger than those that the model was trained on.
    sizes = (sum(file.stat().st_size for file in each if file.is_file()) for each in files_of_case.values())
    largest_voxels = max([loaded[0].usual_voxels, *sizes])
    folder = OutputFolder(output, files_of_case, loaded, run)
    with folder.outputs.writing():
        kept = folder.claim(save_probabilities=save_probabilities, overwrite=overwrite)
        todo = sorted(cases.keys() - kept)
        failed = predict_cases(
            loaded,
            todo,
            lambda case: prepare(case, cases[case], loaded, any_image=any_image),
            folder.outputs.staged,
            chosen,
            save_probabilities=save_probabilities,
            largest_voxels=largest_voxels,
            step=step_size,
            mirror=mirror,
            sources={name: case.files[0] for name, case in cases.items() if not case.is_dicom},
            on_written=folder.publish,
        )
    whose = {name: str(case.scan) for name, case in cases.items() if case.scan and name != image_name(case.scan.place)}
    return Prediction([case for case in todo if case not in failed], kept, failed, whose, notes)


def _device(name: str | None) -> torch.device:
    try:
        device = torch.device(name or ("cuda" if torch.cuda.is_available() else "cpu"))
    except RuntimeError:
        raise AlkunetError(f"{name!r} is no device: use --device cpu or --device cuda") from None
    check_device(device, "--device")
    if device.type == "cuda" and device.index:
        raise AlkunetError(f"choose the GPU with CUDA_VISIBLE_DEVICES={device.index}, and use --device cuda")
    return device


def _check_alike(folders: Sequence[Path], models: Sequence[TrainedModel]) -> None:
    def traits(model: TrainedModel) -> dict[str, Any]:
        return {
            "labels": model.labels.all_regions or model.labels.all_labels,
            "order of regions": model.labels.regions_class_order,
            "number of channels": model.channels,
            "file ending": model.file_ending,
            "image reader": model.plans.plans["image_reader_writer"],
        }

    first = traits(models[0])
    for folder, model in zip(folders, models, strict=True):
        if differences := [name for name, value in traits(model).items() if value != first[name]]:
            raise AlkunetError(
                f"{folders[0]} and {folder} cannot be ensembled: they differ in {', '.join(differences)}"
            )
