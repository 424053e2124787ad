"""One step of training: gradients, their mean over ranks, clipping and AdamW, with no wait for the device."""

from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor, nn

from nnunetv2_alkunet.network.choice import is_tuned_cpu
from nnunetv2_alkunet.training.captured import Captured
from nnunetv2_alkunet.training.devices import keep_freed_memory, mixed_precision
from nnunetv2_alkunet.training.recipe import Recipe

MAX_GRADIENT_NORM = 12  # nnU-Net's
FIRST_SCALE, LARGEST_SCALE, STEPS_TO_DOUBLE = 2.0**14, 2.0**20, 500


def make_optimizer(
    network: nn.Module, recipe: Recipe, device: torch.device, kind: type[torch.optim.AdamW] = torch.optim.AdamW
) -> torch.optim.AdamW:
    optimizer = kind(
        network.parameters(),
        lr=torch.tensor(recipe.learning_rate, device=device),  # a tensor, so that a recorded step sees it change
        betas=(0.9, recipe.second_moment_decay),
        weight_decay=recipe.weight_decay,
        fused=True,
        capturable=device.type == "cuda",
    )
    # A checkpoint gives the moments only. Its settings may be those of another device.
    optimizer.register_load_state_dict_pre_hook(
        lambda own, saved: {**saved, "param_groups": own.state_dict()["param_groups"]}
    )
    return optimizer


class LossScale:
    """The factor that keeps float16 gradients in range: halved when they overflow, and slowly raised otherwise.

    It stands in for `torch.amp.GradScaler`, which needs passes of its own over the gradients to unscale and check them.
    """

    def __init__(self, device: torch.device) -> None:
        self.factor = torch.tensor(FIRST_SCALE, device=device)
        self.failures = torch.zeros((), device=device)  # steps in a row that were skipped

    def update(self, failed: Tensor) -> None:
        self.factor.mul_(torch.where(failed, 0.5, 2 ** (1 / STEPS_TO_DOUBLE))).clamp_(1, LARGEST_SCALE)
        self.failures.add_(1).mul_(failed)

    def state_dict(self) -> dict[str, Any]:
        return {"scale": self.factor.item()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.factor.fill_(state["scale"])


class TrainingStep:
    """For batches of one shape. A step whose gradients are not finite changes no weight."""

    def __init__(
        self,
        network: nn.Module,
        loss: nn.Module,
        optimizer: torch.optim.Optimizer,
        scale: LossScale,
        *,
        capture: bool,
        bfloat16: bool = False,
    ) -> None:
        self._bfloat16 = bfloat16
        self._network, self._loss, self._optimizer, self._scale = network, loss, optimizer, scale
        self._parameters = list(network.parameters())
        if is_tuned_cpu(scale.factor.device):
            keep_freed_memory()
        # Two records, so that the exchange between ranks stays outside both.
        self._differentiate = Captured(self._loss_and_gradients, enabled=capture)
        self._descend = Captured(self._clip_and_update, enabled=capture)

    def __call__(self, data: Tensor, target: Tensor, learning_rate: float) -> Tensor:
        """Returns the loss, on the device."""
        self._optimizer.param_groups[0]["lr"].fill_(learning_rate)
        loss = self._differentiate(data, target)
        if dist.is_available() and dist.is_initialized():
            self._average_over_ranks()
        self._descend()
        return loss

    def _loss_and_gradients(self, data: Tensor, target: Tensor) -> Tensor:
        self._optimizer.zero_grad(set_to_none=True)
        with mixed_precision(data.device, bfloat16=self._bfloat16):
            logits = self._network(data)
        loss = self._loss(logits, target)
        loss.backward(self._scale.factor)
        return loss.detach()

    def _gradients(self) -> list[Tensor]:
        return [parameter.grad for parameter in self._parameters if parameter.grad is not None]

    def _average_over_ranks(self) -> None:
        gradients = self._gradients()
        together = torch.cat([gradient.flatten() for gradient in gradients]).div_(dist.get_world_size())
        dist.all_reduce(together)
        for gradient, mean in zip(gradients, together.split([each.numel() for each in gradients]), strict=True):
            gradient.copy_(mean.view_as(gradient))

    def _clip_and_update(self) -> Tensor:
        norm = nn.utils.get_total_norm(self._gradients())
        failed = ~norm.isfinite()
        # The fused optimiser divides the gradients by `grad_scale`, which both unscales and clips them.
        divisor = self._scale.factor.maximum(norm / MAX_GRADIENT_NORM)
        # These two fields are how `GradScaler` talks to it, and not public: the version of PyTorch is bounded for them.
        vars(self._optimizer).update(grad_scale=divisor, found_inf=failed.float())
        self._optimizer.step()
        self._scale.update(failed)
        return failed
