"""The optimiser: Muon (Jordan et al., 2024) for hidden matrices, and AdamW for everything else.

torch's own Muon iterates in bfloat16, one matrix at a time, which is slow on most CPUs.
"""

from collections import defaultdict
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn

from pyg_hep.errors import InputError
from pyg_hep.train.config import TrainingConfig

__all__ = ["Muon", "new_optimizer", "optimizer_state", "orthogonalize", "restore_optimizer_state"]

_MOMENTUM = 0.95
# A quintic with a steep slope at zero: five steps take singular values to about 0.7 to 1.2.
_QUINTIC = 3.4445, -4.7750, 2.0315
_NEWTON_SCHULZ_STEPS = 5
# A thinner matrix embeds a few inputs or gives a few outputs, and AdamW suits it better.
_MIN_HIDDEN_SIDE = 32


def orthogonalize(matrices: Tensor) -> Tensor:
    """Bring the singular values of each of (B, rows, columns) near 1, by Newton-Schulz steps.

    Each step is X <- a X + (b G + c G G) X, with the Gram matrix G = X X^T.
    """
    if matrices.size(1) > matrices.size(2):
        return orthogonalize(matrices.mT).mT
    a, b, c = _QUINTIC
    x = matrices / (matrices.norm(dim=(1, 2), keepdim=True) + 1e-12)
    for _ in range(_NEWTON_SCHULZ_STEPS):
        gram = x @ x.mT
        polynomial = torch.baddbmm(gram, gram, gram, beta=b, alpha=c)
        x = torch.baddbmm(x, polynomial, x, beta=a)
    return x


class Muon(torch.optim.AdamW):
    """AdamW, but groups marked `orthogonal` step along their orthogonalised momentum."""

    def __init__(
        self, groups: list[dict[str, Any]], lr: float, weight_decay: float, bfloat16: bool = False
    ) -> None:
        super().__init__(groups, lr, betas=(0.9, 0.98), weight_decay=weight_decay, fused=True)
        self.bfloat16 = bfloat16
        for group in self.param_groups:
            group["peak_lr"] = group["lr"]

    def scale_rates(self, factor: float) -> None:
        """Set each group's learning rate to `factor` times its peak."""
        for group in self.param_groups:
            group["lr"] = group["peak_lr"] * factor

    def step(self, closure: Any = None) -> Any:
        """Update every parameter that has a gradient."""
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
        gradients = [matrix.grad for matrix in matrices]
        momenta = [self.state[matrix]["momentum"] for matrix in matrices]
        torch._foreach_lerp_(momenta, gradients, 1 - _MOMENTUM)
        torch._foreach_lerp_(gradients, momenta, _MOMENTUM)  # Nesterov's look ahead
        torch._foreach_mul_(matrices, 1 - group["lr"] * group["weight_decay"])

        # Matrices of one shape are orthogonalised together.
        by_shape = defaultdict(list)
        for matrix in matrices:
            by_shape[matrix.shape].append(matrix)
        for shape, alike in by_shape.items():
            directions = torch.stack([matrix.grad for matrix in alike]).flatten(2)
            _, rows, columns = directions.shape
            rate = group["lr"] * max(1, rows / columns) ** 0.5
            orthogonal = orthogonalize(directions.bfloat16() if self.bfloat16 else directions)
            updates = orthogonal.to(directions.dtype).reshape(-1, *shape).unbind()
            torch._foreach_sub_(alike, updates, alpha=rate)
        for matrix in matrices:
            matrix.grad = None  # so that AdamW passes over it


def new_optimizer(model: nn.Module, config: TrainingConfig, device: torch.device) -> Muon:
    """For the parameters that are not frozen. Only hidden matrices get Muon and weight decay."""
    hidden, others = _hidden_matrices_and_others(model)
    if not hidden and not others:
        raise InputError("the model has nothing to train: every parameter has requires_grad=False")
    scale = 1 if config.init is None else config.fine_tune_rate
    hidden_group: dict[str, Any] = {"params": hidden}
    if config.optimizer == "muon":
        hidden_group |= {"orthogonal": True, "lr": scale * config.muon_rate}
    return Muon(
        [hidden_group, {"params": others, "weight_decay": 0.0}],
        lr=scale * config.learning_rate,
        weight_decay=config.weight_decay,
        bfloat16=config.in_bfloat16(device),
    )


def optimizer_state(optimizer: Muon, model: nn.Module) -> dict[str, Tensor]:
    """Each parameter's momenta and count of steps, under the key `parameter/quantity`."""
    return {
        f"{name}/{quantity}": tensor
        for name, parameter in model.named_parameters()
        for quantity, tensor in optimizer.state.get(parameter, {}).items()
    }


def restore_optimizer_state(optimizer: Muon, model: nn.Module, state: Mapping[str, Tensor]) -> None:
    """Go on from what `optimizer_state` gave."""
    for key, tensor in state.items():
        name, quantity = key.rsplit("/", 1)
        parameter = model.get_parameter(name)
        optimizer.state[parameter][quantity] = tensor.to(parameter.device, copy=True)


def _hidden_matrices_and_others(model: nn.Module) -> tuple[list[Tensor], list[Tensor]]:
    hidden: list[Tensor] = []
    others: list[Tensor] = []
    for name, parameter in model.named_parameters():
        if not parameter.requires_grad:
            continue
        owner_name = name.rpartition(".")[0]
        is_output = owner_name.endswith("output")
        is_embedding = isinstance(model.get_submodule(owner_name), nn.Embedding)
        is_wide = parameter.dim() >= 2 and min(parameter.shape[:2]) >= _MIN_HIDDEN_SIDE
        if is_wide and not is_output and not is_embedding:
            hidden.append(parameter)
        else:
            others.append(parameter)
    return hidden, others
