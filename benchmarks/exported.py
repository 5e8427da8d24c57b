"""Runs an exported segmenter in ONNX Runtime, on one thread."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
from torch_geometric.data import HeteroData

type Segment = Callable[[HeteroData], Any]


def exported_segmenter(path: Path | str, reuse_memory: bool = True) -> Segment:
    """A function from an event to its class probabilities and prongs."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.enable_cpu_mem_arena = reuse_memory
    session = onnxruntime.InferenceSession(str(path), options)
    names = session.get_modelmeta().custom_metadata_map
    views = json.loads(names["views"])
    features = "x", *json.loads(names["features"])

    def segment(event: HeteroData) -> Any:
        inputs = {}
        for view in views:
            inputs[f"{view}_x"] = np.column_stack([event[view][name].numpy() for name in features])
            inputs[f"{view}_pos"] = event[view].pos.numpy()
        return session.run(None, inputs)

    return segment
