"""nnU-Net's Dice + cross-entropy and its overlap counts, in a form that never waits for the device."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from nnunetv2.training.loss.dice import MemoryEfficientSoftDiceLoss
from torch import Tensor, nn

Region = int | Sequence[int]


class Objective(nn.Module):
    """Targets are as nnU-Net's loader gives them: a label map, or one mask a region and then one of ignored voxels."""

    def __init__(
        self, *, regions: Sequence[Region] | None, ignore_label: int | None, batch_dice: bool, distributed: bool
    ) -> None:
        super().__init__()
        self.regions, self.ignore_label = regions, ignore_label
        self.dice = MemoryEfficientSoftDiceLoss(
            batch_dice=batch_dice, do_bg=bool(regions), smooth=1e-5, ddp=distributed
        )

    def encode(self, labels: Tensor) -> Tensor:
        """A label map (n, 1, z, y, x) as a target."""
        if not self.regions:
            return labels
        groups = [[region] if isinstance(region, int) else region for region in self.regions]
        if self.ignore_label is not None:
            groups.append([self.ignore_label])
        return torch.cat([torch.stack([labels == label for label in group]).any(0) for group in groups], dim=1)

    def forward(self, logits: Tensor, target: Tensor) -> Tensor:
        logits = logits.float()
        truth, counted = self._decode(target, logits.shape[1])
        if self.regions:
            probabilities = logits.sigmoid()
            entropy = F.binary_cross_entropy_with_logits(logits, truth.float(), reduction="none")
        else:
            log_probabilities = logits.log_softmax(1)
            probabilities, entropy = log_probabilities.exp(), -log_probabilities * truth
        if counted is not None:
            mean_entropy = (entropy * counted).sum() / counted.sum().clamp(min=1)
        else:
            mean_entropy = entropy.sum() / (entropy.numel() if self.regions else entropy[:, 0].numel())
        return mean_entropy + self.dice(probabilities, truth, counted)

    def overlap(self, logits: Tensor, target: Tensor) -> Tensor:
        """True positives, false positives and false negatives, (3, foreground classes or regions)."""
        truth, counted = self._decode(target, logits.shape[1])
        if self.regions:
            predicted = logits > 0
        else:
            predicted, truth = _one_hot(logits.argmax(1, keepdim=True), logits.shape[1])[:, 1:], truth[:, 1:]
        if counted is not None:
            predicted, truth = predicted & counted, truth & counted
        return torch.stack([predicted & truth, predicted & ~truth, ~predicted & truth]).sum((1, 3, 4, 5))

    def _decode(self, target: Tensor, heads: int) -> tuple[Tensor, Tensor | None]:
        """One mask for each of the network's outputs, and which voxels count."""
        if self.regions:
            return target[:, :heads].bool(), None if self.ignore_label is None else ~target[:, heads:].bool()
        return _one_hot(target, heads), None if self.ignore_label is None else target != self.ignore_label


def _one_hot(labels: Tensor, classes: int) -> Tensor:
    return labels == torch.arange(classes, device=labels.device, dtype=labels.dtype)[:, None, None, None]
