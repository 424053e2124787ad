"""Where a trainer's batches come from: cases on the device if they fit, else nnU-Net's loader."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from batchgeneratorsv2.transforms.spatial.spatial import SpatialTransform
from nnunetv2.training.nnUNetTrainer.nnUNetTrainer import nnUNetTrainer

from nnunetv2_alkunet.core.errors import AlkunetError, name_some
from nnunetv2_alkunet.datasets import roots
from nnunetv2_alkunet.datasets.folds import SPLITS_NAME
from nnunetv2_alkunet.plugin.data import load_resident
from nnunetv2_alkunet.plugin.raw import check_source_of
from nnunetv2_alkunet.plugin.splits import ensure_split
from nnunetv2_alkunet.training.batches import Batch, ResidentBatches, middles
from nnunetv2_alkunet.training.placement import AugmentedSampling, Sampling, largest_shift


class FeedingTrainer(nnUNetTrainer):
    """The part of the trainer that splits the cases and makes batches of them."""

    seed: int
    trained_on: set[str]

    def do_split(self) -> tuple[list[str], list[str]]:
        training = validation = self.dataset_class.get_identifiers(self.preprocessed_dataset_folder)
        if self.fold != "all":
            raw = roots.find_in(roots.RAW, self.plans_manager.dataset_name)
            file = Path(self.preprocessed_dataset_folder_base) / SPLITS_NAME
            fold = ensure_split(file, raw, training, self.fold)
            training, validation = fold["train"], fold["val"]
            self.print_to_log_file(
                f"Fold {self.fold} of {file}: {len(training)} cases to train, {len(validation)} to validate"
            )
        if self.fold != "all" and (seen := self.trained_on & set(validation)):
            raise AlkunetError(
                f"the split has changed: fold {self.fold} was trained on {name_some(seen)}, on which it would now be "
                "scored. Restore splits_final.json, or train the fold again without --c and --val"
            )
        self.trained_on |= set(training)
        return training, validation

    def get_dataloaders(self) -> tuple[Any, Any]:
        raw = roots.find_in(roots.RAW, self.plans_manager.dataset_name)
        check_source_of(Path(self.preprocessed_dataset_folder), raw, self.dataset_json)
        rotation, in_plane, self._loaded_size, mirror_axes = (
            self.configure_rotation_dummyDA_mirroring_and_inital_patch_size()
        )
        configuration, datasets = self.configuration_manager, self.get_tr_and_val_datasets()
        resident = load_resident(
            datasets[:1] if self.fold == "all" else datasets,
            self.device,
            channels=self.num_input_channels,
            usual_shape=configuration.median_image_size_in_voxels,
            classes=self.label_manager,
        )
        if resident is None:
            self.print_to_log_file("The data are too large for the device: they stream through nnU-Net's loader.")
            np.random.seed([self.seed, self.local_rank, self.current_epoch])
            return super().get_dataloaders()

        self.print_to_log_file(f"The data fit on {self.device}: they stay there, and are augmented there.")
        where = {"patch_zyx": configuration.patch_size, "foreground_share": self.oversample_foreground_percent}
        augmented = AugmentedSampling(
            **where, rotation_radians=rotation, in_plane=in_plane, mirror_axes=mirror_axes or ()
        )
        training, validation = (
            self.make_batches(
                cases=cases,
                sampling=sampling,
                batch_size=self.batch_size,
                seed=(self.seed, self.local_rank, purpose),
                encode_labels=self.loss.encode,
                masked_channels=np.flatnonzero(configuration.use_mask_for_norm).tolist(),
            )
            for purpose, (cases, sampling) in enumerate([(resident[0], augmented), (resident[-1], Sampling(**where))])
        )
        return training, validation

    def make_batches(self, **settings: Any) -> ResidentBatches:
        """A subclass can return batches of its own kind here."""
        return ResidentBatches(**settings)

    def get_training_transforms(self, patch_size: Sequence[int], *arguments: Any, **keywords: Any) -> Any:
        """nnU-Net's, for streamed data, with the crop's centre moved by our random shifts."""
        composed = super().get_training_transforms(patch_size, *arguments, **keywords)
        (spatial,) = (transform for transform in composed.transforms if isinstance(transform, SpatialTransform))
        margin = np.array(self._loaded_size) / 2 - largest_shift(patch_size)
        spatial.random_crop, spatial.patch_center_dist_from_border = True, margin[-len(spatial.patch_size) :]
        return composed


def batches_from(loader: Any, first: int, size_zyx: Sequence[int]) -> Iterator[Batch]:
    """The batches of either kind of loader, from number `first` on."""
    return loader.series(first, size_zyx) if isinstance(loader, ResidentBatches) else middles(loader, size_zyx)
