"""The Muon optimiser (Jordan et al. 2024), which gets far more than Adam from a short run.

torch's own takes no convolution kernels, and computes in bfloat16, which is slow on most CPUs.
"""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

_MOMENTUM = 0.9
_UPDATE_RMS = 0.2
"""About that of Adam's updates, so that Adam's learning rates carry over."""


class Muon(torch.optim.Optimizer):
    def __init__(self, parameters: Iterable[Tensor], rate: float, decay: float) -> None:
        super().__init__(parameters, {"lr": rate, "decay": decay})

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        for group in self.param_groups:
            for parameter in group["params"]:
                state = self.state[parameter]
                average = state.setdefault("average", torch.zeros_like(parameter))
                average.lerp_(parameter.grad, 1 - _MOMENTUM)
                update = parameter.grad.lerp(average, _MOMENTUM)
                if parameter.ndim > 1:
                    update = orthogonalised(update.flatten(1)).reshape(parameter.shape)
                    parameter.mul_(1 - group["lr"] * group["decay"])
                rms = update.square().mean().sqrt() + 1e-8
                parameter.sub_(update * (group["lr"] * _UPDATE_RMS / rms))


def orthogonalised(matrix: Tensor) -> Tensor:
    """Bring every singular value near to 1, by five Newton–Schulz steps."""
    if matrix.shape[0] > matrix.shape[1]:
        return orthogonalised(matrix.T).T
    matrix = matrix / (torch.linalg.norm(matrix) + 1e-12)
    for _ in range(5):
        gram = matrix @ matrix.T
        matrix = 3.4445 * matrix + (2.0315 * gram @ gram - 4.775 * gram) @ matrix
    return matrix
