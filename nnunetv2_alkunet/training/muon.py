"""Muon (Jordan et al., 2024): a convolution steps along its momentum, with all singular values brought near 1."""

from collections.abc import Sequence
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
        updates = orthogonalised([self.state[kernel]["exp_avg"].flatten(1) for kernel in kernels])
        for kernel, old, update in zip(kernels, before, updates, strict=True):
            update = update.mul_(ADAM_RMS * max(update.shape) ** 0.5).reshape_as(kernel)
            torch.sub(old, update.add_(old, alpha=group["weight_decay"]).mul_(rate), out=kernel)


def orthogonalised(matrices: Sequence[Tensor]) -> list[Tensor]:
    """The iteration runs on each matrix's small square, and on all squares of one size at once."""
    wide = [each.T if len(each) > each.shape[1] else each for each in matrices]
    products: dict[int, Tensor] = {}
    for side in {len(each) for each in wide}:
        indices = [index for index, each in enumerate(wide) if len(each) == side]
        grams = torch.stack([wide[index] @ wide[index].T for index in indices])
        products.update(zip(indices, _inverse_roots(grams), strict=True))
    results = (products[index] @ each for index, each in enumerate(wide))
    return [result if len(result) == len(each) else result.T for result, each in zip(results, matrices, strict=True)]


def _inverse_roots(grams: Tensor) -> Tensor:
    """Roughly, by Newton and Schulz's iteration."""
    squared_norms = grams.diagonal(0, 1, 2).sum(1)[:, None, None].clamp(min=1e-24)
    identity, (a, b, c) = torch.eye(grams.shape[1], device=grams.device), NEWTON_SCHULZ
    grams, products = grams / squared_norms, identity * squared_norms.rsqrt()
    for _ in range(ITERATIONS):
        factors = torch.baddbmm(a * identity + b * grams, grams, grams, alpha=c)
        products, grams = factors @ products, factors @ grams @ factors
    return products
