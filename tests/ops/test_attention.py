import math

import pytest
import torch
from torch.testing import assert_close

from pyg_hep import ops


def random_problem(targets=30, sources=20, edges=150, features=3, dtype=torch.float32):
    shapes = [(targets, 2, 5), (sources, 2, 5), (sources, 2, 5), (edges, features), (10, features)]
    tensors = [torch.randn(shape, dtype=dtype, requires_grad=True) for shape in shapes]
    edge_index = torch.stack([torch.randint(n, (edges,)) for n in (sources, targets - 1)])
    return edge_index, tensors if features else tensors[:3]


def attend(edge_index, query, key, value, *edge_terms):
    return ops.neighbor_attention(query, key, value, edge_index, *edge_terms)


def test_the_paper_s_equation_by_hand(backend):
    """Logits of 0 and log 3 give the weights 1/4 and 3/4. The second target has no source."""
    query, key, value = torch.zeros(3, 2, 1, 5)
    query[0, 0, 0], key[1, 0, 0] = math.sqrt(5), math.log(3)
    value[0, 0, :2], value[1, 0, :2] = torch.tensor([4.0, 8]), torch.tensor([8.0, 0])
    out = ops.neighbor_attention(query, key, value, torch.tensor([[0, 1], [0, 0]]))
    assert_close(out[:, 0], torch.tensor([[7.0, 2, 0, 0, 0], [0, 0, 0, 0, 0]]))


@pytest.mark.parametrize("features", [0, 3])
@pytest.mark.parametrize(("threads", "edges"), [(1, 0), (1, 150), (2, 300_000)])
def test_kernel_equals_definition_in_value_and_gradient(features, threads, edges, device):
    torch.set_num_threads(threads)
    edge_index, tensors = random_problem(30 + edges // 8, 20 + edges // 8, edges, features)
    edge_index, tensors = edge_index.to(device), [tensor.to(device) for tensor in tensors]
    out, weight = attend(edge_index, *tensors), torch.randn_like(tensors[0])
    with ops.plain_torch():
        expected = attend(edge_index, *tensors)
    assert_close(out, expected, atol=1e-4, rtol=1e-4)
    for ours, theirs in zip(
        *(torch.autograd.grad(o, tensors, weight) for o in (out, expected)), strict=True
    ):
        scale = theirs.abs().max() if theirs.numel() else 0
        assert_close(ours, theirs, atol=1e-5 + 1e-4 * float(scale), rtol=0)


@pytest.mark.parametrize(("channels", "features"), [(32, 16), (12, 9)])
def test_the_kernel_takes_any_number_of_edges_per_target(channels, features):
    target = torch.arange(20).repeat_interleave(torch.arange(20))
    edges = torch.stack([torch.randint_like(target, 20), target])[:, torch.randperm(len(target))]
    shapes = [(20, 3, channels)] * 3 + [(len(target), features), (3 * channels, features)]
    tensors = [(0.5 * torch.randn(shape)).requires_grad_() for shape in shapes]
    found = attend(edges, *tensors)
    with ops.plain_torch():
        expected = attend(edges, *tensors)
    slope = torch.randn_like(found)
    results = [(out, *torch.autograd.grad(out, tensors, slope)) for out in (found, expected)]
    assert_close(*results, atol=1e-4, rtol=1e-4)


def test_gradients_match_finite_differences():
    edge_index, tensors = random_problem(4, 3, 9, dtype=torch.float64)
    assert torch.autograd.gradcheck(lambda *inputs: attend(edge_index, *inputs), tensors)


def test_the_custom_op_keeps_torch_s_rules():
    edge_index, (query, key, value, attr, _) = random_problem()
    arguments = query, key, value, edge_index, attr, torch.randn(2, 3, 5, requires_grad=True)
    checks = "test_schema", "test_faketensor", "test_autograd_registration"
    results = torch.library.opcheck(
        torch.ops.pyg_hep.neighbor_attention, arguments, test_utils=checks
    )
    assert set(results.values()) == {"SUCCESS"}


def test_the_kernel_keeps_no_tensor_of_edges_by_channels():
    edge_index, tensors = random_problem(edges=2000)
    saved = []
    with torch.autograd.graph.saved_tensors_hooks(
        lambda t: saved.append(t.numel()) or t, lambda t: t
    ):
        attend(edge_index, *tensors)
    assert max(saved) == 2000 * 3  # the edge features themselves


def test_half_precision_logits_do_not_overflow(backend):
    query = torch.full((1, 1, 5), 200.0, dtype=torch.float16)
    key, value = torch.cat([query, -query]), torch.cat([query / 100, query])
    out = ops.neighbor_attention(query, key, value, torch.tensor([[0, 1], [0, 0]]))
    assert_close(out, query / 100)


def test_a_nan_is_not_hidden(backend):
    query, key, value = torch.ones(3, 2, 1, 5)
    key[1, 0, 0] = torch.nan
    out = ops.neighbor_attention(query, key, value, torch.tensor([[0, 1, 0], [0, 0, 1]]))
    assert out[0].isnan().all()
    assert_close(out[1], value[0])


@pytest.mark.parametrize("edge", [[20, 0], [0, 30], [-1, 0]])
def test_an_edge_to_no_node_is_refused(edge):
    _, tensors = random_problem(features=0)
    with pytest.raises(IndexError, match="does not exist"):
        attend(torch.tensor([edge]).T, *tensors)


def test_an_edge_weight_for_too_few_heads_is_refused(backend):
    edge_index, (*tensors, weight) = random_problem(features=4)
    with pytest.raises(RuntimeError, match="shape"):
        attend(edge_index, *tensors, weight[:5])
