"""Files and small models that several tests need."""

import json
import re
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import h5py
import numpy as np
import pytest
import torch
from torch_geometric.data import HeteroData

import pyg_hep
from pyg_hep import nn, ops
from pyg_hep.geometry import EPIC
from pyg_hep.models import GeneratorConfig, Segmenter, SegmenterConfig, ShowerGenerator
from pyg_hep.transforms import view_edges

ROOT = Path(__file__).parents[1]
SHARED = ROOT.parent / "shared"
needs_onnx = pytest.mark.skipif(not find_spec("onnxruntime"), reason="needs the onnx extra")
needs_shared = pytest.mark.skipif(not SHARED.is_dir(), reason="needs the folder ../shared")

MIP_VALUE = 9
SEGMENTERS = {
    "hpst": {"hybrid": {"hit_width": 16, "voxel_width": 32, "region_width": 48}},
    "hpst-paper": {"unet": {"width": 8, "heads": 2, "blocks": 1}, "prongs": "slots"},
    "gat": {"gat": {"width": 8, "layers": 2}, "prongs": "slots"},
}
_FIRST_STAGE = {"first_stage_width": 16, "first_stage_layers": 1}
GENERATORS = {
    "showers": {"cell_by_cell": {"width": 16, "summed_channels": 4}},
    "fpcd": {"layered": {"width": 16, "blocks": 1, "layer_width": 16}, "steps": 3, "churn": 0.5},
    "fpcd-paper": {"point_cloud": {"width": 16, "blocks": 1, **_FIRST_STAGE}, "steps": 3},
    "caloscore": {"caloscore": {"widths": [4, 8], "blocks": 1, **_FIRST_STAGE}, "steps": 2},
}


CONVS = "ViewAttentionConv", "InterViewAttention", "SetAttentionConv"
LAYERS = *CONVS, "VoxelPool", "VoxelUnpool", "DeepSetsScoreNet", "SegmentationHead", "DiffusionHead"


def tensors_in(nested):
    return [leaf for leaf in torch.utils._pytree.tree_leaves(nested) if torch.is_tensor(leaf)]


def layer_and_inputs(name, nodes=12, width=6, device="cpu", dtype=torch.float32):
    """A layer with no weight at zero, and its arguments. `layer.floats` are the real ones."""

    def floats(*shape):
        return torch.randn(shape, dtype=dtype).to(device).requires_grad_()

    x, pos, batch = floats(nodes, 6), floats(nodes, 2), torch.randint(3, (nodes,)).to(device)
    views = {"u": pos, "v": floats(nodes, 2)}
    attention = {"heads": 2, "pos_dim": 2}
    layer, inputs = {
        "ViewAttentionConv": lambda: (
            nn.ViewAttentionConv(width, 4, edge_dim=3, root_weight=False, **attention),
            (x, ops.knn_graph(pos, 3), floats(3 * nodes, 3), None, pos),
        ),
        "InterViewAttention": lambda: (
            nn.InterViewAttention(width, 4, ["u", "v"], root_weight=False, **attention),
            ({"u": x, "v": floats(nodes, 6)}, view_edges(views, 3), views),
        ),
        "SetAttentionConv": lambda: (nn.SetAttentionConv(width, 4, **attention), (x, batch, pos)),
        "VoxelPool": lambda: (nn.VoxelPool(2.0), (x, pos, batch)),
        "VoxelUnpool": lambda: (nn.VoxelUnpool(), (floats(3, 4), batch, x)),
        "DeepSetsScoreNet": lambda: (
            nn.DeepSetsScoreNet(6, 2, width=8, blocks=1, heads=2),
            (x, floats(3), floats(3, 2), batch),
        ),
        "SegmentationHead": lambda: (nn.SegmentationHead(6, 3, 4), (x,)),
        "DiffusionHead": lambda: (nn.DiffusionHead(6, 3), (x,)),
    }[name]()
    for parameter in layer.parameters() if width > 0 else ():
        parameter.data += 0.1 * torch.randn_like(parameter)
    layer.floats = [tensor for tensor in tensors_in(inputs) if tensor.requires_grad]
    return layer.to(device, dtype), inputs


def small_segmenter(name):
    return Segmenter(SegmenterConfig(**SEGMENTERS[name])).eval()


def small_generator(name):
    """Untrained, but with no layer at zero, so that every input matters."""
    model = ShowerGenerator(GeneratorConfig(**GENERATORS[name]), EPIC).eval()
    model.fit(pyg_hep.open_dataset(pyg_hep.sample_path("calorimeter")).batch(range(200)))
    with torch.no_grad():
        for parameter in model.parameters():
            parameter += 0.05 * torch.randn_like(parameter)
        if name == "fpcd":
            model.design.profile.hits_head.output.bias -= torch.arange(64.0)
    return model


def separate_tracks(count, seed=0):
    """Straight tracks of 12 planes that cross in neither view, as an event with truth."""
    random, event, plane = np.random.default_rng(seed), HeteroData(), np.arange(12)
    first = 20 * (np.arange(count) % 5) + random.integers(6, size=count)
    for view in "xz", "yz":
        lane = 10 * (np.arange(count) // 5) + 4 + random.uniform(-1, 1, count)
        cell = lane[:, None] + random.uniform(-0.35, 0.35, (count, 1)) * (plane - 6)
        pos = np.stack([first[:, None] + plane, cell.round()], axis=2).reshape(-1, 2)
        event[view].pos = torch.tensor(pos).float()
        event[view].x = torch.tensor(random.normal(1, 0.15, (len(pos), 1))).float() * MIP_VALUE
        event[view].prong = torch.arange(count).repeat_interleave(12)
    return event


def sample_columns(name, events=None):
    """The datasets of a bundled sample, cut to its first events."""
    with h5py.File(pyg_hep.sample_path(name)) as file:
        columns = {key: file[key][:] for key in file}
    rows = events
    if name == "nova" and events is not None:
        rows = np.searchsorted(columns["cvnmap_index"][:, 0], events)
    return {key: column[:rows] for key, column in columns.items()}


def write(path, columns, **attributes):
    with h5py.File(path, "w") as file:
        file.update(columns)
        file.attrs.update(attributes)
    return path


def read(path):
    with h5py.File(path) as file:
        return {key: file[key][:] for key in file}


def snippets(page, language="python"):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(encoding="utf-8"), re.DOTALL)


def python(*arguments, **options):
    command = [sys.executable, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, **options)


def yardstick(task, truth, result):
    """The scores of a script that shares no code with the package."""
    script = [SHARED / "score_argon.py"] if task == "argon" else [SHARED / "score.py", task]
    return json.loads(python(*script, truth, result, check=True).stdout)
