"""Traces a model's plain-torch path, and writes it as ONNX."""

import copy
import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch

from pyg_hep.errors import require_extra
from pyg_hep.export.generator import OneShower
from pyg_hep.export.segmenter import OneEvent
from pyg_hep.io.species import Particle
from pyg_hep.models import Model, Segmenter

__all__ = ["to_onnx"]

FORMAT_VERSION = 1
OPSET = 20
IR_VERSION = 9  # the newest that ONNX Runtime 1.17 reads


def to_onnx(
    model: Model,
    path: Path,
    steps: int | None = None,
    whole_events: bool = False,
    particle: Particle | None = None,
) -> None:
    """Write `model`, with its weights, to one file. `steps` are for a diffusion model."""
    require_extra("onnx", "exporting", "onnxscript")
    from pyg_hep.export.operators import TRANSLATIONS

    model = copy.deepcopy(model).cpu().float().requires_grad_(False)
    wrapper = (
        OneEvent(model, whole_events)
        if isinstance(model, Segmenter)
        else OneShower(model, steps, particle)
    ).eval()
    example, varying = wrapper.example()
    with _quiet():
        traced = torch.export.export(wrapper, example, dynamic_shapes=varying, strict=False)
        program = torch.onnx.export(
            traced,
            input_names=wrapper.inputs,
            output_names=wrapper.outputs,
            dynamic_shapes=varying,
            opset_version=OPSET,
            custom_translation_table=TRANSLATIONS,
            verbose=False,
        )
    assert program is not None
    for node in program.model.graph.all_nodes():
        node.metadata_props.clear()  # stack traces, with the paths of this machine
        is_look_up = node.op_type in ("Gather", "GatherElements")
        if is_look_up and node.inputs[0] and node.inputs[0].name == "guard.zero":
            node.name = wrapper.guard.message
    _drop_unused_constants(program.model)
    program.model.metadata_props.update(wrapper.metadata, format_version=str(FORMAT_VERSION))
    program.model.ir_version = IR_VERSION
    program.save(path, external_data=False)


def _drop_unused_constants(model: Any) -> None:
    """The exporter leaves some in loops, and ONNX Runtime would warn of each."""
    for graph in model.graphs():
        for name, value in list(graph.initializers.items()):
            if not (value.uses() or value.is_graph_output()):
                del graph.initializers[name]


@contextmanager
def _quiet() -> Iterator[None]:
    """Hide the exporter's advice, which a user cannot act on."""
    previous = logging.root.manager.disable
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logging.disable(previous)
