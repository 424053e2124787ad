"""A trained model, read from its results folder."""

import io
import math
from collections.abc import Sequence
from contextlib import redirect_stdout
from copy import deepcopy
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch
from nnunetv2.preprocessing.normalization.default_normalization_schemes import CTNormalization
from nnunetv2.utilities.label_handling.label_handling import LabelManager
from nnunetv2.utilities.plans_handling.plans_handler import ConfigurationManager, PlansManager
from torch import nn

from nnunetv2_alkunet.core.errors import AlkunetError
from nnunetv2_alkunet.core.files import read_json
from nnunetv2_alkunet.prediction.resampling import QuickConfiguration
from nnunetv2_alkunet.training.architecture import DETECTOR, build_network, is_ours
from nnunetv2_alkunet.training.checkpoints import FINAL, fold_of, read_checkpoint


@dataclass(frozen=True, kw_only=True)
class TrainedModel:
    """One network for each fold, and the plans that they share."""

    networks: Sequence[nn.Module]
    plans: PlansManager
    configuration: ConfigurationManager
    dataset_json: dict[str, Any]
    mirror_axes: Sequence[int]
    is_for_clicks: bool = False

    @cached_property
    def labels(self) -> LabelManager:
        return self.plans.get_label_manager(self.dataset_json)

    @cached_property
    def quick_configuration(self) -> QuickConfiguration:
        return QuickConfiguration(self.configuration.configuration)

    @property
    def usual_voxels(self) -> int:
        return math.prod(self.plans.original_median_shape_after_transp)

    @property
    def usual_extent_mm(self) -> np.ndarray:
        plans = self.plans
        return np.multiply(plans.original_median_shape_after_transp, plans.original_median_spacing_after_transp)

    @property
    def conversion(self) -> dict[str, Any]:
        """How `alkunet convert` made the training data; empty for any other dataset."""
        return self.dataset_json.get("conversion", {})

    @property
    def channels(self) -> int:
        return len(self.configuration.normalization_schemes)

    @property
    def ct_windows(self) -> list[dict[str, float] | None]:
        """For each channel that is normalised as a CT: the percentiles that clip it, its mean and deviation."""
        windows = self.plans.foreground_intensity_properties_per_channel
        schemes = self.configuration.normalization_schemes
        return [
            windows[str(channel)] if name == CTNormalization.__name__ else None for channel, name in enumerate(schemes)
        ]

    @property
    def file_ending(self) -> str:
        return self.dataset_json["file_ending"]


def find_checkpoints(folder: Path, folds: Sequence[int | str] | None = None, name: str = FINAL) -> list[Path]:
    """Those of `folds`. By default, those of all numbered folds that have one, or else that of fold `all`."""
    if not (folder / "plans.json").is_file():
        raise AlkunetError(f"{folder} is no model folder: give the one that holds plans.json and the fold_* folders")
    if folds:
        files = [folder / f"fold_{fold}" / name for fold in dict.fromkeys(map(str, folds))]
    else:
        files = sorted(folder.glob(f"fold_[0-9]*/{name}")) or list(folder.glob(f"fold_all/{name}"))
    missing = [file.parent.name for file in files if not file.is_file()]
    if missing or not files:
        where = ", ".join(missing) or "any fold"
        raise AlkunetError(f"{folder} has no {name} in {where}: finish the training, or choose other folds with -f")
    return files


def is_detector(checkpoint_file: Path) -> bool:
    arguments = read_checkpoint(checkpoint_file)["init_args"]
    configuration = PlansManager(arguments["plans"]).get_configuration(arguments["configuration"])
    return configuration.network_arch_class_name == DETECTOR


def load_model(checkpoint_files: Sequence[Path]) -> TrainedModel:
    """The folds of one model, on the CPU."""
    folder = checkpoint_files[0].parent.parent
    checkpoints = [read_checkpoint(file) for file in checkpoint_files]
    plans = PlansManager(read_json(folder / "plans.json"))
    dataset_json = read_json(folder / "dataset.json")
    configuration = plans.get_configuration(checkpoints[0]["init_args"]["configuration"])
    if configuration.previous_stage_name:
        raise AlkunetError(f"{folder} is the second stage of a cascade: predict it with nnUNetv2_predict")

    architecture = configuration.configuration["architecture"]
    if is_ours(architecture):
        heads = plans.get_label_manager(dataset_json).num_segmentation_heads
        template = build_network(architecture, len(configuration.normalization_schemes), heads)
    else:
        template = _built_by_its_trainer(checkpoint_files[0])
    networks = [template, *(deepcopy(template) for _ in checkpoints[1:])]
    for network, checkpoint, file in zip(networks, checkpoints, checkpoint_files, strict=True):
        try:
            network.load_state_dict(checkpoint["network_weights"])
        except RuntimeError as error:
            raise AlkunetError(f"{file} does not fit the network in {folder / 'plans.json'}: {error}") from error
    return TrainedModel(
        networks=networks,
        plans=plans,
        configuration=configuration,
        dataset_json=dataset_json,
        mirror_axes=checkpoints[0].get("inference_allowed_mirroring_axes") or (),
        is_for_clicks=checkpoints[0].get("alkunet", {}).get("is_for_clicks", False),
    )


def _built_by_its_trainer(checkpoint_file: Path) -> nn.Module:
    # Imported here: it loads all of nnU-Net's training code, which takes seconds.
    from nnunetv2.inference.predict_from_raw_data import nnUNetPredictor

    folder, folds = checkpoint_file.parent.parent, [fold_of(checkpoint_file)]
    with redirect_stdout(io.StringIO()):  # it would report the CPU, where the network is only built
        predictor = nnUNetPredictor(device=torch.device("cpu"))
        try:
            predictor.initialize_from_trained_model_folder(str(folder), folds, checkpoint_file.name)
        except RuntimeError as error:
            raise AlkunetError(f"nnU-Net cannot load {folder}: {error}") from error
    return getattr(predictor.network, "_orig_mod", predictor.network)
