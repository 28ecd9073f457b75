"""The Muon optimizer (Jordan et al. 2024), for convolutions too, in float32.

PyTorch's takes only matrices, and it and timm's compute in bfloat16, which most CPUs emulate.
"""

from typing import Any

import torch
from torch import Tensor

_MOMENTUM = 0.9
_ITERATION_COUNT = 5
_POLYNOMIAL = (3.4445, -4.775, 2.0315)
# The typical root mean square of an AdamW update, so that one learning rate suits both.
_UPDATE_RMS = 0.2


class Muon(torch.optim.AdamW):
    """AdamW, except in the parameter groups that set `use_muon`.

    Those take steps of Nesterov momentum, in which the update of each matrix is orthogonalized.
    """

    @torch.no_grad()
    def step(self, closure: Any = None) -> None:  # type: ignore[override]
        for group in self.param_groups:
            for weights in group["params"] if group.get("use_muon") else ():
                if weights.grad is not None:
                    self._update_matrix(weights, weights.grad, group["lr"], group["weight_decay"])
                    weights.grad = None  # AdamW then skips it.
        super().step()

    def _update_matrix(
        self, weights: Tensor, gradient: Tensor, learning_rate: float, weight_decay: float
    ) -> None:
        state = self.state[weights]
        if not state:
            # AdamW's `load_state_dict` requires `step`.
            state.update(momentum=torch.zeros_like(weights), step=torch.zeros(()))
        momentum = state["momentum"].lerp_(gradient, 1 - _MOMENTUM)
        update = _orthogonalize_matrix(gradient.lerp(momentum, _MOMENTUM).flatten(1))
        weights.mul_(1 - learning_rate * weight_decay)
        step_size = learning_rate * _UPDATE_RMS * max(update.shape) ** 0.5
        weights.sub_(update.reshape(weights.shape), alpha=step_size)


def _orthogonalize_matrix(matrix: Tensor) -> Tensor:
    """Move the singular values of `matrix` near 1, by Newton-Schulz iteration."""
    if len(matrix) > matrix.shape[1]:
        return _orthogonalize_matrix(matrix.T).T
    matrix, (a, b, c) = matrix / (matrix.norm() + 1e-7), _POLYNOMIAL
    for _ in range(_ITERATION_COUNT):
        gram = matrix @ matrix.T
        matrix = matrix.addmm(gram.addmm(gram, gram, beta=b, alpha=c), matrix, beta=a)
    return matrix
