"""What "drop-in" means: a section for each row of the contract in docs/layers.md."""

import copy
import pickle
from inspect import signature
from itertools import product

import pytest
import torch
from torch.testing import assert_close
from torch_geometric import EdgeIndex
from torch_geometric.explain import AttentionExplainer, Explainer, GNNExplainer
from torch_geometric.nn import HeteroConv, MessagePassing, Sequential, TransformerConv, to_hetero
from torch_geometric.utils import to_torch_coo_tensor, to_torch_csc_tensor, to_torch_csr_tensor

from pyg_hep import nn, ops
from tests.helpers import CONVS, LAYERS, layer_and_inputs, tensors_in

pytestmark = pytest.mark.filterwarnings("ignore:Sparse .* (is in beta|are implicitly disabled)")
every_layer = pytest.mark.parametrize("name", LAYERS)
every_conv = pytest.mark.parametrize("name", CONVS)


def graph(sources=9, targets=9, edges=30):
    """Distinct edges in random order."""
    chosen = torch.randperm(sources * targets)[:edges]
    return torch.stack([chosen // targets, chosen % targets])


def twins(*arguments, **options):
    theirs, ours = (kind(*arguments, **options) for kind in (TransformerConv, nn.ViewAttentionConv))
    ours.load_state_dict(theirs.state_dict())
    return ours, theirs


def inter_view_twins(views=("xz", "yz")):
    """Without position, the layer is a HeteroConv."""
    ours = nn.InterViewAttention(4, 3, views, 2, pos_dim=None)
    pairs = list(product(views, repeat=2))
    convs = {(a, "to", b): TransformerConv(4, 3, 2, root_weight=a == b) for a, b in pairs}
    for (a, _, b), conv in convs.items():
        conv.load_state_dict(ours.conv(a, b).state_dict(), strict=False)
    x = {view: torch.randn(9, 4) for view in views}
    return ours, HeteroConv(convs), x, {key: graph() for key in convs}


def loss_gradients(out, layer):
    total = sum(rows.float().sin().sum() for rows in tensors_in(out) if rows.requires_grad)
    return torch.autograd.grad(total, [*layer.parameters(), *layer.floats], allow_unused=True)


# Swap


def test_it_has_transformer_conv_s_arguments_and_defaults():
    for method in "__init__", "forward":
        ours, theirs = (
            [(p.name, p.default) for p in signature(getattr(kind, method)).parameters.values()]
            for kind in (nn.ViewAttentionConv, TransformerConv)
        )
        named = [parameter for parameter in theirs if parameter[0] != "kwargs"]
        assert ours[: len(named)] == named


@pytest.mark.parametrize("flags", list(product([False, True], repeat=5)), ids=str)
def test_every_mix_of_options_gives_transformer_conv_s_outputs_and_gradients(flags, device):
    options = dict(zip(("concat", "beta", "bias", "root_weight"), flags, strict=False))
    ours, theirs = (
        c.to(device) for c in twins(7, 5, 2, edge_dim=3 if flags[4] else None, **options)
    )
    assert list(ours.state_dict()) == list(theirs.state_dict())
    x, edges = torch.randn(9, 7, device=device), graph().to(device)
    attr = torch.randn(30, 3, device=device) if flags[4] else None
    outputs = [conv(x, edges, attr) for conv in (ours, theirs)]
    assert_close(*outputs)
    for out in outputs:
        out.sin().sum().backward()
    assert_close(
        *([p.grad for p in conv.parameters()] for conv in (ours, theirs)), atol=1e-4, rtol=0
    )


@pytest.mark.parametrize("bias", [False, True])
def test_a_large_graph_gives_transformer_conv_s_outputs_and_gradients(bias):
    x, edges, results = torch.randn(2100, 7, requires_grad=True), torch.randint(2100, (2, 9000)), []
    for conv in twins(7, 5, 2, bias=bias):
        out = conv(x, edges)
        results.append((out, torch.autograd.grad(out.sin().sum(), [x, *conv.parameters()])))
    assert_close(*results, atol=2e-3, rtol=1e-3)


def test_a_subclass_keeps_its_own_message_and_a_hook_on_a_projection_fires():
    class Doubled(nn.ViewAttentionConv):
        def update(self, inputs):
            return 2 * inputs

    (ours, theirs), doubled = twins(7, 5, root_weight=False), Doubled(7, 5, root_weight=False)
    doubled.load_state_dict(theirs.state_dict())
    x, edges = torch.randn(9, 7), graph()
    assert_close(doubled(x, edges), 2 * theirs(x, edges))
    ours.lin_value.register_forward_hook(lambda _linear, _inputs, out: 3 * out)
    assert_close(ours(x, edges), 3 * theirs(x, edges))


# Habits


@every_conv
def test_out_channels_are_per_head_and_one_tensor_comes_out(name):
    layer, inputs = layer_and_inputs(name)
    out = layer(*inputs)
    for rows in out.values() if name == "InterViewAttention" else [out]:
        assert rows.shape == (12, 2 * 4)


@every_conv
def test_a_lazy_width_is_inferred_and_takes_saved_weights(name):
    layer, inputs = layer_and_inputs(name)
    inferred, loaded = (layer_and_inputs(name, width=-1)[0] for _ in range(2))
    inferred(*inputs)
    assert [m.weight.shape for n, m in inferred.named_modules() if "query" in n][-1] == (8, 6)
    loaded.load_state_dict(layer.state_dict())
    assert_close(loaded(*inputs), layer(*inputs))


@every_layer
def test_inputs_are_untouched(name, backend):
    layer, inputs = layer_and_inputs(name)
    before = [tensor.detach().clone() for tensor in tensors_in(inputs)]
    loss_gradients(layer(*inputs), layer)
    assert all(map(torch.equal, before, tensors_in(inputs), strict=True))


# Bipartite


@pytest.mark.parametrize("sources", [0, 5])
def test_view_attention_takes_pairs(sources, backend, device):
    ours, theirs = (conv.to(device) for conv in twins((7, 4), 5, 2))
    x = torch.randn(sources, 7, device=device), torch.randn(9, 4, device=device)
    edges = graph(sources, 9, 12).to(device)
    assert_close(ours(x, edges), theirs(x, edges))
    lonely = torch.ones(9, dtype=torch.bool, device=device).index_fill(0, edges[1], False)
    assert_close(ours(x, edges)[lonely], ours.lin_skip(x[1])[lonely])


@pytest.mark.parametrize("source_batch", [[], [3, 0, 0, 7, 3], [5, 5], [0, 0, 0]], ids=str)
@pytest.mark.parametrize("watched", [False, True])
def test_set_attention_takes_pairs(source_batch, watched, device):
    conv = nn.SetAttentionConv((7, 4), 6, 2, pos_dim=2).to(device)
    if watched:
        conv.register_message_forward_hook(lambda *_: None)
    batch = (
        torch.tensor(source_batch, device=device).long(),
        torch.tensor([0, 3, 1, 0], device=device),
    )
    x, pos = (
        [torch.randn(len(b), w, device=device) for b, w in zip(batch, ws, strict=True)]
        for ws in ((7, 4), (2, 2))
    )

    def turned(linear, side):
        angle = torch.einsum("nd,dhp->nhp", pos[side], conv.frequency)
        return torch.view_as_complex(linear(x[side]).view(-1, 2, 3, 2)) * torch.exp(1j * angle)

    logits = torch.einsum("ihp,jhp->hij", turned(conv.lin_query, 1), turned(conv.lin_key, 0).conj())
    weights = (logits.real / 6**0.5).exp() * (batch[1][:, None] == batch[0])
    weights = weights / weights.sum(dim=2, keepdim=True).clamp(min=1e-30)
    expected = torch.einsum("hij,jhc->ihc", weights, conv.lin_value(x[0]).view(-1, 2, 6))
    assert_close(conv(tuple(x), batch, tuple(pos)), expected.flatten(1))


def test_views_may_have_their_own_widths():
    layer = nn.InterViewAttention({"a": 3, "b.c": 5}, 4, ["a", "b.c"], pos_dim=None)
    x, edges = {"a": torch.randn(9, 3), "b.c": torch.randn(9, 5)}, graph()
    across, root = layer.conv("a", "b.c"), layer.conv("b.c", "b.c").lin_skip
    expected = across((x["a"], x["b.c"]), edges) + root(x["b.c"])
    assert_close(layer(x, {("a", "near", "b.c"): edges})["b.c"], expected)


# Edges

ADJACENCIES = {
    "int32": lambda edges: edges.int(),
    "shuffled": lambda edges: edges[:, torch.randperm(edges.size(1))],
    "EdgeIndex": lambda edges: EdgeIndex(edges, sparse_size=(9, 9)),
    "EdgeIndex by row": lambda edges: EdgeIndex(edges).sort_by("row")[0],
    "EdgeIndex by col": lambda edges: EdgeIndex(edges).sort_by("col")[0],
    "COO": lambda edges: to_torch_coo_tensor(edges.flip(0), size=(9, 9)),
    "COO in any order": lambda edges: torch.sparse_coo_tensor(
        edges.flip(0), torch.ones(30), (9, 9)
    ),
    "CSR": lambda edges: to_torch_csr_tensor(edges.flip(0), size=(9, 9)),
    "CSC": lambda edges: to_torch_csc_tensor(edges.flip(0), size=(9, 9)),
}


@pytest.mark.parametrize("kind", ADJACENCIES)
def test_every_kind_of_adjacency_agrees(kind, backend):
    (ours, theirs), x, edges = twins(7, 5, 2), torch.randn(9, 7), graph()
    adjacency = ADJACENCIES[kind](edges)
    assert_close(ours(x, adjacency), theirs(x, edges))
    out, (returned, alpha) = ours(x, adjacency, return_attention_weights=True)
    assert returned is adjacency
    assert_close(out, theirs(x, edges))
    stored = edges if kind in ("int32", "COO in any order") else adjacency
    if kind == "CSC":  # TransformerConv refuses these three, so it gets their order as a tensor
        stored = edges[:, (9 * edges[0] + edges[1]).argsort()]
    assert_close(alpha, theirs(x, stored, return_attention_weights=True)[1][1])
    layer, hetero, x, edges = inter_view_twins()
    assert_close(
        layer(x, {key: ADJACENCIES[kind](e) for key, e in edges.items()}), hetero(x, edges)
    )


def test_a_sparse_matrix_may_hold_the_edge_features():
    (ours, theirs) = twins(7, 5, 2, edge_dim=3)
    x = torch.randn(9, 7)
    edges = graph()
    attr = torch.randn(30, 3)
    assert_close(ours(x, to_torch_coo_tensor(edges.flip(0), attr, (9, 9))), theirs(x, edges, attr))


# Containers


def test_sequential_chains_the_layers():
    conv, pool, sets = nn.ViewAttentionConv(7, 4), nn.VoxelPool(1), nn.SetAttentionConv(4, 3)
    steps = [
        (conv, "x, edge_index -> x"),
        (pool, "x, pos, batch -> pooled, centre, voxel_batch, assignment"),
        (sets, "pooled, voxel_batch -> pooled"),
        (nn.VoxelUnpool(), "pooled, assignment, x -> x"),
    ]
    x, edges, pos, batch = torch.randn(9, 7), graph(), torch.randn(9, 2), torch.randint(2, (9,))
    pooled, _, voxel_batch, assignment = pool(hidden := conv(x, edges), pos, batch)
    expected = torch.cat([sets(pooled, voxel_batch)[assignment], hidden], dim=1)
    assert_close(Sequential("x, edge_index, pos, batch", steps)(x, edges, pos, batch), expected)


class Stack(torch.nn.Module):
    def __init__(self, kind):
        super().__init__()
        self.first, self.second = kind(4, 3, 2), kind(6, 2)

    def forward(self, x, edge_index):
        return self.second(self.first(x, edge_index).relu(), edge_index)


@pytest.mark.parametrize("container", ["HeteroConv", "to_hetero"])
def test_heterogeneous_containers(container):
    _, _, x, edges = inter_view_twins()
    ours, theirs = (
        HeteroConv({key: kind(4, 3, 2) for key in edges})
        if container == "HeteroConv"
        else to_hetero(Stack(kind), (list(x), list(edges)))
        for kind in (nn.ViewAttentionConv, TransformerConv)
    )
    ours.load_state_dict(theirs.state_dict())
    assert_close(ours(x, edges), theirs(x, edges))


def test_to_hetero_gives_each_node_type_its_own_sets():
    class Sets(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.conv = nn.SetAttentionConv(4, 3)

        def forward(self, x, batch):
            return self.conv(x, batch)

    _, _, x, edges = inter_view_twins()
    batch = {view: torch.randint(2, (9,)) for view in x}
    model = to_hetero(Sets(), (list(x), list(edges)))
    sources = [
        getattr(model.conv, f"{view}__to__yz")((x[view], x["yz"]), (batch[view], batch["yz"]))
        for view in x
    ]
    assert_close(model(x, batch)["yz"], sum(sources))


@every_layer
def test_reset_parameters_reaches_every_parameter(name):
    layer, _ = layer_and_inputs(name)
    with torch.no_grad():
        for parameter in layer.parameters():
            parameter.fill_(torch.nan)
    layer.reset_parameters()
    assert [name for name, value in layer.named_parameters() if value.isnan().any()] == []


@every_layer
def test_deepcopy_and_pickle(name):
    layer, inputs = layer_and_inputs(name)
    out = layer(*inputs)
    for twin in copy.deepcopy(layer), pickle.loads(pickle.dumps(layer)):
        assert_close(twin(*inputs), out)
        assert not {*map(id, twin.parameters())} & {*map(id, layer.parameters())}


# Explainers


class OneView(torch.nn.Module):
    def __init__(self, layer):
        super().__init__()
        self.layer = layer

    def forward(self, x, edge_index):
        return self.layer(x, edge_index)["xz"]


def edge_mask(model, algorithm, x, edges, **inputs):
    torch.manual_seed(1)
    task = {"mode": "regression", "task_level": "node", "return_type": "raw"}
    algorithm = GNNExplainer(epochs=5) if algorithm == "GNNExplainer" else AttentionExplainer()
    explainer = Explainer(model, algorithm, "model", task, edge_mask_type="object")
    explanation = explainer(x, edges, **inputs)
    return explanation.edge_mask_dict if isinstance(x, dict) else explanation.edge_mask


@pytest.mark.parametrize("algorithm", ["GNNExplainer", "AttentionExplainer"])
def test_explainers_find_what_they_find_with_transformer_conv(algorithm):
    ours, theirs = Stack(nn.ViewAttentionConv), Stack(TransformerConv)
    ours.load_state_dict(theirs.state_dict())
    x, edges = torch.randn(9, 4), graph()
    masks = [edge_mask(model, algorithm, x, edges) for model in (ours, theirs)]
    assert_close(*masks)
    assert masks[0].std() > 0.01

    layer, hetero, x, edges = inter_view_twins()
    if algorithm == "GNNExplainer":  # it needs a gradient for each edge type
        edges = {key: rows for key, rows in edges.items() if key[2] == "xz"}
    assert_close(*(edge_mask(OneView(model), algorithm, x, edges) for model in (layer, hetero)))


@pytest.mark.parametrize("algorithm", ["GNNExplainer", "AttentionExplainer"])
def test_explainers_pass_over_pools_and_sets(algorithm):
    steps = [
        (nn.ViewAttentionConv(4, 4), "x, edge_index -> x"),
        (nn.VoxelPool(1), "x, pos -> pooled, centre, batch, assignment"),
        (nn.SetAttentionConv(4, 3), "pooled, batch -> pooled"),
        (nn.VoxelUnpool(), "pooled, assignment, x -> x"),
    ]
    model = Sequential("x, edge_index, pos", steps)
    mask = edge_mask(model, algorithm, torch.randn(9, 4), graph(), pos=torch.randn(9, 2))
    assert mask.shape == (30,)
    assert mask.std() > 0.01


@pytest.mark.parametrize("name", [*CONVS, "VoxelPool"])
@pytest.mark.parametrize("step", ["propagate", "message", "aggregate"])
def test_hooks_fire_and_take_effect(name, step):
    layer, inputs = layer_and_inputs(name)
    fused, calls = tensors_in(layer(*inputs))[0], []
    convs = [module for module in layer.modules() if isinstance(module, MessagePassing)]
    for conv in convs:
        getattr(conv, f"register_{step}_forward_pre_hook")(lambda *_: calls.append(step))
    assert_close(tensors_in(layer(*inputs))[0], fused)
    assert len(calls) == len(convs)
    for conv in convs:
        getattr(conv, f"register_{step}_forward_hook")(lambda _conv, _inputs, out: -out)
    assert_close(tensors_in(layer(*inputs))[0], -fused)


# Compile


@every_layer
@pytest.mark.parametrize(
    "compiler", ["aot_eager", pytest.param("inductor", marks=pytest.mark.slow)]
)
@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore:TensorFloat32")
def test_one_compiled_graph_serves_every_size(name, compiler, device):
    torch.compiler.reset()
    layer, inputs = layer_and_inputs(name, device=device, nodes=13)
    compiled = torch.compile(layer, fullgraph=True, dynamic=True, backend=compiler)
    outputs = compiled(*inputs), layer(*inputs)
    assert_close(*outputs, atol=1e-4, rtol=1e-4)
    assert_close(*(loss_gradients(out, layer) for out in outputs), atol=1e-3, rtol=1e-3)
    _, larger = layer_and_inputs(name, device=device, nodes=31)
    with torch.compiler.set_stance("fail_on_recompile"):
        assert_close(compiled(*larger), layer(*larger), atol=1e-4, rtol=1e-4)


def test_graphs_can_be_built_inside_a_compiled_model():
    conv = nn.ViewAttentionConv(4, 3)
    x = torch.randn(20, 4)
    pos = torch.randn(20, 2)
    batch = torch.randint(3, (20,))

    def model(x, pos, batch):
        return conv(x, ops.knn_graph(pos, 4, batch))

    compiled = torch.compile(model, fullgraph=True, dynamic=True, backend="aot_eager")
    assert_close(compiled(x, pos, batch), model(x, pos, batch))


@every_layer
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_autocast(name, dtype, backend, device):
    layer, inputs = layer_and_inputs(name, device=device)
    with torch.autocast(device, dtype):
        out = layer(*inputs)
    expected = layer(*inputs)
    assert_close(out, expected, atol=0.1, rtol=0.05, check_dtype=False)
    assert_close(*(loss_gradients(o, layer) for o in (out, expected)), atol=0.7, rtol=0.1)


@every_layer
def test_float64_gradcheck(name, backend):
    layer, inputs = layer_and_inputs(name, nodes=5, dtype=torch.float64)

    def run(*_floats):  # gradcheck nudges these very tensors, which `inputs` holds
        return [rows for rows in tensors_in(layer(*inputs)) if rows.requires_grad]

    assert torch.autograd.gradcheck(run, [*layer.floats, *layer.parameters()], fast_mode=True)


@pytest.mark.parametrize("nodes", [9, 2100])
def test_second_derivatives_and_torch_func_match_transformer_conv(nodes):
    x, edges, results = torch.randn(nodes, 7, requires_grad=True), graph(), []
    for conv in twins(7, 5, 2):
        (force,) = torch.autograd.grad(conv(x, edges).sin().sum(), x, create_graph=True)
        jacobian = torch.func.jacrev(lambda x, conv=conv: conv(x, edges).sum(dim=0))(x.detach())
        results.append((torch.autograd.grad(force.square().sum(), x), jacobian))
    assert_close(*results, atol=1e-4, rtol=1e-4)
