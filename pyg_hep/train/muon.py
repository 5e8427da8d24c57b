"""Muon (Jordan et al., 2024) for hidden matrices, and AdamW for everything else.

torch's own Muon iterates in bfloat16, one matrix at a time, which is slow on most CPUs.
"""

from collections import defaultdict
from typing import Any

import torch
from torch import Tensor, nn

__all__ = ["Muon", "orthogonalize"]

_MOMENTUM = 0.95
# A quintic with a steep slope at zero: five steps take singular values to about 0.7 to 1.2.
_QUINTIC, _STEPS = (3.4445, -4.7750, 2.0315), 5


def orthogonalize(matrices: Tensor) -> Tensor:
    """Bring the singular values of each of (B, rows, columns) near 1, by Newton-Schulz steps."""
    if matrices.size(1) > matrices.size(2):
        return orthogonalize(matrices.mT).mT
    a, b, c = _QUINTIC
    x = matrices / (matrices.norm(dim=(1, 2), keepdim=True) + 1e-12)
    for _ in range(_STEPS):
        gram = x @ x.mT
        x = torch.baddbmm(x, torch.baddbmm(gram, gram, gram, beta=b, alpha=c), x, beta=a)
    return x


class Muon(torch.optim.AdamW):
    """AdamW, but groups marked `orthogonal` step along their orthogonalised momentum."""

    def __init__(self, groups: list[dict[str, Any]], lr: float, weight_decay: float) -> None:
        super().__init__(groups, lr, betas=(0.9, 0.98), weight_decay=weight_decay, fused=True)

    def step(self, closure: Any = None) -> Any:
        """Update every parameter once."""
        loss = None if closure is None else closure()
        for group in self.param_groups:
            if group.get("orthogonal"):
                self._step_matrices(group)
        super().step()
        return loss

    @torch.no_grad()
    def _step_matrices(self, group: dict[str, Any]) -> None:
        by_shape: dict[torch.Size, list[tuple[nn.Parameter, Tensor]]] = defaultdict(list)
        for matrix in group["params"]:
            if matrix.grad is None:
                continue
            state = self.state[matrix]
            if not state:
                state["momentum"] = torch.zeros_like(matrix)
            momentum = state["momentum"].lerp_(matrix.grad, 1 - _MOMENTUM)
            direction = matrix.grad.lerp(momentum, _MOMENTUM).flatten(1)
            by_shape[direction.shape].append((matrix, direction))
            matrix.grad = None  # so that AdamW passes over it
        for (rows, columns), pairs in by_shape.items():
            updates = orthogonalize(torch.stack([direction for _, direction in pairs]))
            rate = group["lr"] * max(1, rows / columns) ** 0.5
            for (matrix, _), update in zip(pairs, updates, strict=True):
                matrix.mul_(1 - group["lr"] * group["weight_decay"])
                matrix.sub_(update.reshape_as(matrix), alpha=rate)
