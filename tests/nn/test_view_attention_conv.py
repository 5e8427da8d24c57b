import pytest
import torch
from torch.testing import assert_close
from torch_geometric.nn import TransformerConv

from pyg_hep import ops
from pyg_hep.nn import ViewAttentionConv

OPTIONS = [
    {},
    {"concat": False},
    {"beta": True},
    {"edge_dim": 3},
    {"root_weight": False, "bias": False},
    {"aggr": "max"},
    {"flow": "target_to_source"},
]


@pytest.mark.parametrize("options", OPTIONS, ids=str)
def test_it_loads_transformer_conv_s_weights_and_gives_its_output(options):
    theirs, ours = TransformerConv(7, 5, 2, **options), ViewAttentionConv(7, 5, 2, **options)
    ours.load_state_dict(theirs.state_dict())
    x, edges = torch.randn(20, 7, requires_grad=True), torch.randint(19, (2, 90))
    attr = torch.randn(90, 3) if "edge_dim" in options else None
    outputs = [conv(x, edges, attr) for conv in (ours, theirs)]
    assert_close(*outputs)
    assert_close(
        *(torch.autograd.grad(out.square().sum(), x) for out in outputs), atol=1e-4, rtol=0
    )
    assert_close(ours(x, edges, attr, True)[1], theirs(x, edges, attr, True)[1])


def test_position_is_transformer_conv_on_the_documented_edge_features():
    theirs = TransformerConv((7, 4), 5, 2, edge_dim=6)
    ours = ViewAttentionConv((7, 4), 5, 2, pos_dim=2)
    weights = theirs.state_dict()
    weights["lin_pos.weight"] = weights.pop("lin_edge.weight")
    ours.load_state_dict(weights)
    x, pos = (torch.randn(9, 7), torch.randn(6, 4)), (torch.randn(9, 2), torch.randn(6, 2))
    edges = ops.knn(*pos, 4).flip(0)
    expected = theirs(x, edges, ops.relative_position(*pos, edges))
    assert_close(ours(x, edges, pos=pos), expected)
    assert_close(ours(x, edges, pos=(pos[0] + 8, pos[1] + 8)), expected, atol=1e-5, rtol=0)


def test_position_can_express_distance():
    conv = ViewAttentionConv(1, 1, pos_dim=1, root_weight=False)
    with torch.no_grad():
        for parameter in conv.parameters():
            parameter.zero_()
        conv.lin_query.bias += 1
        conv.lin_pos.weight[0, -1] = -2  # a logit of -log(1 + d^2)
    pos, edges = torch.tensor([[0.0], [-1], [1], [3]]), torch.tensor([[1, 2, 3], [0, 0, 0]])
    _, (_, alpha) = conv(torch.ones(4, 1), edges, return_attention_weights=True, pos=pos)
    assert_close(alpha[:, 0], torch.tensor([5.0, 5, 1]) / 11)


def test_the_kernel_runs_by_default_and_a_hook_sees_the_same_messages():
    conv, x, edges = ViewAttentionConv(7, 5, 2), torch.randn(20, 7), torch.randint(20, (2, 90))
    with torch.profiler.profile(acc_events=True) as profile:
        fused = conv(x, edges)
    assert "neighbor_attention" in {event.name for event in profile.events()}
    seen = []
    conv.register_message_forward_hook(lambda _conv, _inputs, messages: seen.append(messages.shape))
    assert_close(conv(x, edges), fused)
    assert seen == [(90, 2, 5)]


def test_dropout_applies_only_in_training():
    conv = ViewAttentionConv(7, 5, 2, dropout=1.0, root_weight=False)
    x, edges = torch.randn(20, 7), torch.randint(20, (2, 90))
    assert not conv(x, edges).any()
    assert conv.eval()(x, edges).any()


def test_lazy_widths_and_reset():
    conv = ViewAttentionConv(-1, 5, 2, edge_dim=-1, beta=True)
    assert conv(torch.randn(4, 7), torch.randint(4, (2, 9)), torch.randn(9, 3)).shape == (4, 10)
    before = [parameter.clone() for parameter in conv.parameters()]
    conv.reset_parameters()
    assert not any(map(torch.equal, before, conv.parameters(), strict=True))


def test_an_input_that_the_layer_would_ignore_is_refused():
    x, edges = torch.randn(4, 7), torch.randint(4, (2, 9))
    with pytest.raises(ValueError, match="pos_dim"):
        ViewAttentionConv(7, 5)(x, edges, pos=torch.randn(4, 2))
    with pytest.raises(ValueError, match="edge_dim"):
        ViewAttentionConv(7, 5)(x, edges, torch.randn(9, 3))


def test_without_the_unused_skip_every_weight_gets_a_gradient_and_the_others_are_the_same():
    weights = []
    for keep in True, False:
        torch.manual_seed(0)
        conv = ViewAttentionConv(7, 5, root_weight=False, pos_dim=2, keep_unused_skip=keep)
        weights.append(conv.state_dict())
    del weights[0]["lin_skip.weight"], weights[0]["lin_skip.bias"]
    assert_close(*weights)
    conv(torch.randn(4, 7), torch.randint(4, (2, 9)), pos=torch.randn(4, 2)).sum().backward()
    assert all(parameter.grad is not None for parameter in conv.parameters())
