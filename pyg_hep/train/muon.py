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

    def __init__(
        self, groups: list[dict[str, Any]], lr: float, weight_decay: float, bfloat16: bool = False
    ) -> None:
        self.bfloat16 = bfloat16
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
        matrices = [matrix for matrix in group["params"] if matrix.grad is not None]
        if not matrices:
            return
        for matrix in matrices:
            if not self.state[matrix]:
                self.state[matrix]["momentum"] = torch.zeros_like(matrix)
        gradients = [m.grad for m in matrices]
        momenta = [self.state[m]["momentum"] for m in matrices]
        torch._foreach_lerp_(momenta, gradients, 1 - _MOMENTUM)
        torch._foreach_lerp_(gradients, momenta, _MOMENTUM)
        torch._foreach_mul_(matrices, 1 - group["lr"] * group["weight_decay"])
        by_shape: dict[torch.Size, list[nn.Parameter]] = defaultdict(list)
        for matrix in matrices:
            by_shape[matrix.shape].append(matrix)
        for shape, alike in by_shape.items():
            directions = torch.stack([m.grad for m in alike]).flatten(2)  # type: ignore[misc]
            rate = group["lr"] * max(1, directions.size(1) / directions.size(2)) ** 0.5
            steps = orthogonalize(directions.bfloat16() if self.bfloat16 else directions)
            updates = steps.to(directions.dtype).reshape(-1, *shape).unbind()
            torch._foreach_sub_(alike, updates, alpha=rate)  # type: ignore[arg-type]
        for matrix in matrices:
            matrix.grad = None  # so that AdamW passes over it
