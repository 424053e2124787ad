"""Muon (Jordan et al., 2024): a convolution steps along its momentum, with all singular values brought near 1."""

from typing import Any

import torch
from torch import Tensor

NEWTON_SCHULZ, ITERATIONS = (3.4445, -4.7750, 2.0315), 5
ADAM_RMS = 0.2  # the usual size of AdamW's update, so that one learning rate serves both (Liu et al., 2025)
NARROWEST = 8


class Muon(torch.optim.AdamW):
    """AdamW keeps the momentum, and steps the weights that are no matrices: biases, norms and depthwise kernels."""

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        (group,) = self.param_groups
        kernels = [each for each in group["params"] if each.ndim > 2 and min(len(each), each[0].numel()) >= NARROWEST]
        kernels = [each for each in kernels if each.shape[1] > 1]
        before = [kernel.clone() for kernel in kernels]
        super().step()
        rate = group["lr"] * (1 - vars(self).get("found_inf", 0))
        for kernel, old in zip(kernels, before, strict=True):
            update = orthogonalised(self.state[kernel]["exp_avg"].flatten(1))
            update = ADAM_RMS * max(update.shape) ** 0.5 * update.reshape_as(kernel)
            kernel.copy_(old - rate * (update + group["weight_decay"] * old))


def orthogonalised(matrix: Tensor) -> Tensor:
    if len(matrix) > matrix.shape[1]:
        return orthogonalised(matrix.T).T
    # The iteration runs on the small square, and the wide matrix is multiplied once.
    matrix = matrix / matrix.norm().clamp(min=1e-12)
    gram, identity = matrix @ matrix.T, torch.eye(len(matrix), device=matrix.device)
    product, (a, b, c) = identity, NEWTON_SCHULZ
    for _ in range(ITERATIONS):
        factor = a * identity + b * gram + c * gram @ gram
        product, gram = factor @ product, factor @ gram @ factor
    return product @ matrix
