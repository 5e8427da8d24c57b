"""An event's prongs, and how they touch, as a graph."""

import networkx as nx
import numpy as np
from scipy.spatial import KDTree
from torch_geometric.data import Batch, HeteroData

from pyg_hep.errors import InputError, naming
from pyg_hep.io.outputs import PathLike
from pyg_hep.models import Model, Segmenter
from pyg_hep.models.segmentation.points import join_views
from pyg_hep.pretrained import bundled_segmenter
from pyg_hep.prong_table import describe_prongs
from pyg_hep.schema import NONE
from pyg_hep.workflows.models import resolve_model

__all__ = ["prong_graph"]


def prong_graph(
    event: HeteroData, model: Model | PathLike | None = None, *, reach: float = 1.5
) -> nx.Graph:
    """A node for each prong of one event, and an edge wherever two prongs touch.

    Args:
        event: If `Segmenter.annotate` has given it prongs, those are used.
        model: Or else this segmenter finds them. It also names the classes. The default is the
            bundled one for the event's views.
        reach: Two hits of one view touch if they are at most this many pixels apart. The default
            joins pixels that share a side or a corner.

    Returns:
        A node has `class_name`, `class_probability` by class, and `hits`, `value`, `start`, `end`
        and `direction` by view, and `direction_3d`, `length` and `charge`. An edge has the least
        `distance` in pixels, the number of `contacts` between hits, and the `views` they are in.
    """
    if isinstance(event, Batch):
        raise InputError("expected one event, but got a batch; take one from to_data_list()")
    if not reach >= 0:
        raise InputError(f"expected a reach of at least 0, got {reach}")
    with naming("the event"):
        model = bundled_segmenter(event.node_types) if model is None else model
    segmenter = resolve_model(model, Segmenter)[0]
    views = segmenter.views
    classes = segmenter.classes
    if sorted(event.node_types) != sorted(views) or "predicted_prong" not in event[views[0]]:
        event = segmenter.annotate(event)
    names = "pos", "x", "predicted_prong", "class_probability"
    pos, x, prong, probability = (
        join_views(event, views, name).numpy(force=True) for name in names
    )
    if probability.shape[1] != len(classes):
        raise InputError(
            f"the event has {probability.shape[1]} classes but the model has {len(classes)}; "
            f"pass the model that annotated it"
        )
    view = np.repeat(np.arange(len(views)), [len(event[name].pos) for name in views])
    vertex = event.predicted_vertex.numpy(force=True) if "predicted_vertex" in event else None
    hits = {"view": view, "pos": pos, "x": x}
    pixel = segmenter.normalization.pixel
    table = describe_prongs(
        0 * view, hits, prong, probability, len(views), vertex, pixel, segmenter.detector
    )
    pos = pos / pixel

    graph = nx.Graph(views=views, classes=classes)
    for row, number in enumerate(table.prong.tolist()):
        by_view = {
            name: dict(zip(views, getattr(table, name)[row].tolist(), strict=True))
            for name in ("hits", "value", "start", "end", "direction")
        }
        shares = dict(zip(classes, table.class_probability[row].tolist(), strict=True))
        graph.add_node(
            number,
            class_name=max(shares, key=shares.__getitem__),
            class_probability=shares,
            **by_view,
            **{n: getattr(table, n)[row].tolist() for n in ("direction_3d", "length", "charge")},
        )
    for number, name in enumerate(views):
        rows = np.flatnonzero((view == number) & (prong != NONE))
        pairs = rows[KDTree(pos[rows]).query_pairs(reach, output_type="ndarray")]
        for a, b in pairs[prong[pairs[:, 0]] != prong[pairs[:, 1]]]:
            ends = int(prong[a]), int(prong[b])
            old = graph.get_edge_data(*ends, {"distance": np.inf, "contacts": 0, "views": []})
            graph.add_edge(
                *ends,
                distance=min(old["distance"], float(np.hypot(*(pos[a] - pos[b])))),
                contacts=old["contacts"] + 1,
                views=list(dict.fromkeys([*old["views"], name])),
            )
    return graph
