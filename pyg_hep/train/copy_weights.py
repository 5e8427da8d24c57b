"""Gives a new model the weights of another, whose classes, inputs or species may differ."""

from collections.abc import Hashable, Mapping, Sequence

import torch
from torch import Tensor
from torch.nn.parameter import is_lazy

from pyg_hep.models import Segmenter, ShowerGenerator
from pyg_hep.models.generation.particle_range import ParticleRange

__all__ = ["copy_generator", "copy_matching", "copy_segmenter"]


@torch.no_grad()
def copy_matching(old: Mapping[str, Tensor], new: Mapping[str, Tensor]) -> None:
    """Copy each tensor that has the same name and shape. The others stay as they were drawn."""
    # A lazy layer that has seen no input has no values yet, not even in its bias.
    unset = {_layer(name) for own in (old, new) for name in own if is_lazy(own[name])}
    for name, tensor in new.items():
        if name in old and _layer(name) not in unset and old[name].shape == tensor.shape:
            tensor.copy_(old[name])


@torch.no_grad()
def copy_segmenter(source: Segmenter, model: Segmenter) -> None:
    """Classes and features are matched by name, and as many views by their order.

    A new class starts with random outputs. As an input it has no effect yet, like a new feature.
    """
    old = source.state_dict(keep_vars=True)
    if len(source.views) == len(model.views):  # the names of weights may hold those of views
        names = model.backbone.state_dict(prefix="backbone.")
        old |= zip(names, source.backbone.state_dict(keep_vars=True).values(), strict=True)
    fresh_outputs = [weights.clone() for weights in model.head.output.parameters()]
    copy_matching(old, model.state_dict())

    pairs = zip(source.head.output.parameters(), model.head.output.parameters(), strict=True)
    for (known, rows), fresh in zip(pairs, fresh_outputs, strict=True):
        rows.copy_(fresh)
        rows[len(model.classes) :] = known[len(source.classes) :]
        _copy_by_name(known, source.classes, rows, model.classes)

    # A backbone with a stack for each view has more of these if there are more views.
    inputs = zip(source.backbone.input_weights(), model.backbone.input_weights(), strict=False)
    for old_matrix, matrix in inputs:
        _copy_last_columns(old_matrix, source.features, matrix, model.features)
    if source.event_head is not None and model.event_head is not None:
        _copy_last_columns(
            source.event_head.summary.weight,
            source.event_head.class_columns(source.classes),
            model.event_head.summary.weight,
            model.event_head.class_columns(model.classes),
        )


@torch.no_grad()
def copy_generator(source: ShowerGenerator, model: ShowerGenerator) -> None:
    """Species are matched by their codes. A new one starts as the mean of those of `source`."""
    copy_matching(dict(source.named_parameters()), dict(model.named_parameters()))
    old_codes = source.species.channels
    new_codes = model.species.channels
    readers = zip(source.design.condition_readers(), model.design.condition_readers(), strict=True)
    for (old, start), (new, _) in readers:
        first = start + ParticleRange.CHANNELS
        old_weight = old.get_parameter("weight")
        weight = new.get_parameter("weight")
        before = old_weight[:, :first]
        own = old_weight[:, first : first + len(old_codes)]
        after = old_weight[:, first + len(old_codes) :]
        columns = dict(zip(old_codes, own.T, strict=True))
        mean = own.sum(dim=1) / max(len(old_codes), 1)
        species = [columns.get(code, mean).unsqueeze(1) for code in new_codes]
        joined = torch.cat([before, *species, after], dim=1)
        if joined.shape != weight.shape:  # its other inputs follow the grid, which has changed
            continue
        weight.copy_(joined)
        if not new_codes and isinstance(new.bias, Tensor):
            # A single species has no channel, so what it added to the layer is now a constant.
            (code,) = model.species.codes or (None,)
            new.bias.add_(columns.get(code, mean).to(new.bias))  # type: ignore[arg-type]


def _layer(name: str) -> str:
    return name.rpartition(".")[0]


def _copy_last_columns(
    old: Tensor, old_names: Sequence[Hashable], new: Tensor, new_names: Sequence[Hashable]
) -> None:
    """For matrices whose last columns have names, and whose others are the same."""
    unnamed = new.size(1) - len(new_names)
    new[:, :unnamed] = old[:, :unnamed]
    new[:, unnamed:] = 0
    _copy_by_name(old[:, unnamed:].T, old_names, new[:, unnamed:].T, new_names)


def _copy_by_name(
    old: Tensor, old_names: Sequence[Hashable], new: Tensor, new_names: Sequence[Hashable]
) -> None:
    for row, name in enumerate(new_names):
        if name in old_names:
            new[row] = old[old_names.index(name)]
