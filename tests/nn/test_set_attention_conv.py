import math

import pytest
import torch
from torch.testing import assert_close

from pyg_hep import ops
from pyg_hep.nn import DeepSetsScoreNet, DiffusionHead, SetAttentionConv

LARGE_SETS = 3, 0, 1, 170, 40, 165, 2
SMALL_SETS = 3, 0, 1, 17, 4, 16, 2


def mixed_batch(sizes=LARGE_SETS):
    sizes = torch.tensor(sizes)
    return torch.repeat_interleave(sizes)[torch.randperm(int(sizes.sum()))]


@pytest.mark.parametrize("sizes", [LARGE_SETS, SMALL_SETS])
def test_it_equals_dense_attention_with_a_block_mask(sizes):
    conv, batch = SetAttentionConv(6, 4, heads=2), mixed_batch(sizes)
    x = torch.randn(len(batch), 6)
    q, k, v = (lin(x).view(-1, 2, 4) for lin in (conv.lin_query, conv.lin_key, conv.lin_value))
    logits = (torch.einsum("ihc,jhc->hij", q, k) / 2).masked_fill(
        batch[:, None] != batch, -torch.inf
    )
    assert_close(conv(x, batch), torch.einsum("hij,jhc->ihc", logits.softmax(2), v).flatten(1))


@pytest.mark.parametrize("pos_dim", [None, 2])
@pytest.mark.parametrize("sizes", [LARGE_SETS, SMALL_SETS])
def test_the_fast_path_equals_message_passing_in_value_and_gradient(sizes, pos_dim):
    conv, batch = SetAttentionConv(6, 4, heads=2, pos_dim=pos_dim), mixed_batch(sizes)
    x, pos = torch.randn(len(batch), 6), torch.randn(len(batch), 2) if pos_dim else None
    fast, pairs = conv(x, batch, pos), []
    conv.register_message_forward_hook(lambda _conv, _inputs, messages: pairs.append(len(messages)))
    slow = conv(x, batch, pos)
    assert pairs == [int(batch.bincount().square().sum())]
    assert_close(fast, slow)
    gradients = (
        torch.autograd.grad(o.square().sum(), list(conv.parameters())) for o in (fast, slow)
    )
    assert_close(*gradients, atol=1e-3, rtol=1e-4)


def test_only_relative_position_matters():
    conv, x, pos = SetAttentionConv(6, 8, pos_dim=2), torch.randn(9, 6), torch.randn(9, 2)
    assert_close(conv(x, pos=pos + torch.tensor([3.0, -5])), conv(x, pos=pos), atol=1e-5, rtol=0)
    assert not torch.allclose(conv(x, pos=3 * pos), conv(x, pos=pos), atol=1e-3)


def test_little_is_wasted_on_padding():
    sizes = (440 ** torch.rand(256)).long()
    layout = ops.SetLayout.from_batch(torch.repeat_interleave(sizes))
    padded_pairs = sum(math.prod(shape) for shape in layout.padding.shapes)
    assert padded_pairs < 1.15 * sizes.square().sum() < 0.2 * 256 * sizes.max() ** 2


def test_the_score_network_is_equivariant_and_ignores_batch_mates():
    net, batch = DeepSetsScoreNet(4, 3, width=16, blocks=2, heads=2), mixed_batch()
    x, t, condition = torch.randn(len(batch), 4), torch.rand(7), torch.randn(7, 3)
    out, order, own = net(x, t, condition, batch), torch.randperm(len(batch)), batch == 4
    assert_close(net(x[order], t, condition, batch[order]), out[order])
    assert_close(net(x[own], t[4:5], condition[4:5]), out[own])
    assert not torch.allclose(net(x, 1 - t, condition, batch), out, atol=1e-3)
    assert not torch.allclose(net(x, t, -condition, batch), out, atol=1e-3)


def test_the_diffusion_head_starts_at_zero_and_can_learn():
    head = DiffusionHead(8, 3)
    out = head(torch.randn(5, 8))
    out.sum().backward()
    assert not out.any()
    assert head.output.bias.grad.tolist() == [5, 5, 5]


def test_a_layout_alone_names_the_sets_with_a_hook_too():
    conv, x, batch = SetAttentionConv(6, 4), torch.randn(20, 6), torch.randint(3, (20,))
    expected = conv(x, batch)
    conv.register_message_forward_hook(lambda *_: None)
    assert_close(conv(x, layout=ops.SetLayout.from_batch(batch)), expected)


def test_torch_func_gives_autograd_s_gradient():
    conv, x, batch = SetAttentionConv(6, 4), torch.randn(20, 6), torch.randint(3, (20,))
    found = torch.func.grad(lambda x: conv(x, batch).sin().sum())(x)
    assert_close(found, torch.autograd.grad(conv(x.requires_grad_(), batch).sin().sum(), x)[0])
