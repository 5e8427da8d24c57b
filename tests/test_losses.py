import math
from itertools import permutations

import pytest
import torch

from pyg_hep import InputError, losses


def test_the_class_loss_by_hand():
    logits = torch.tensor([[0.5, 0.25, 0.25], [0.1, 0.1, 0.8], [0.3, 0.3, 0.4]]).log()
    loss = losses.class_loss(logits, torch.tensor([1, 2, -1]))
    assert float(loss) == pytest.approx(-math.log(0.25 * 0.8))


def test_the_slot_loss_by_hand():
    """Both prongs prefer slot 0. The best map gives it to the second."""
    logits = torch.tensor([[0.6, 0.4], [0.5, 0.5], [0.9, 0.1], [0.5, 0.5]]).log()
    loss = losses.slot_loss(logits, torch.tensor([0, 0, 7, -1]), torch.zeros(4, dtype=torch.long))
    assert float(loss) == pytest.approx(-math.log(0.4 * 0.5 * 0.9))


def test_the_mixed_loss_by_hand():
    assert float(losses.mixed_loss(torch.tensor(8.0), torch.tensor(4.0), 0.25)) == 5


@pytest.mark.parametrize("seed", range(4))
def test_the_slot_loss_is_the_least_over_all_permutations(seed):
    torch.manual_seed(seed)
    logits, prong, batch = torch.randn(30, 4), torch.randint(-1, 4, (30,)), torch.randint(3, (30,))
    expected = 0
    for event in range(3):
        own = (batch == event) & (prong >= 0)
        maps = torch.tensor(list(permutations(range(4))))
        expected += min(losses.class_loss(logits[own], slots[prong[own]]) for slots in maps)
    assert float(losses.slot_loss(logits, prong, batch)) == pytest.approx(float(expected))


def test_more_prongs_than_slots_are_refused_not_dropped():
    with pytest.raises(InputError, match="3 prongs but the model has 2 slots"):
        losses.slot_loss(torch.zeros(3, 2), torch.arange(3), torch.zeros(3, dtype=torch.long))


def test_the_embedding_loss_equals_a_loop_over_pairs():
    embedding, score = torch.randn(14, 3), torch.randn(14)
    prong, batch = torch.randint(-1, 3, (14,)), torch.randint(2, (14,)) * 2
    expected, bce = 0, torch.nn.functional.binary_cross_entropy
    for seed in range(14):
        event = batch == batch[seed]
        known, overlap = event & (prong >= 0), torch.tensor(0.0)
        if prong[seed] >= 0:
            joins = (4 - (embedding[known] - embedding[seed]).square().sum(1)).sigmoid()
            same = (prong[known] == prong[seed]).float()
            expected += bce(joins, same)
            overlap = (joins * same).sum() / (joins + same - joins * same).sum()
        expected += 0.2 * bce(score[seed].sigmoid(), overlap) * known.sum() / event.sum()
    loss = losses.embedding_loss(embedding, score, prong, batch, radius=2)
    assert float(loss) == pytest.approx(float(expected), rel=1e-4)


@pytest.mark.parametrize("hits", [0, 4])
def test_no_truth_gives_zero_loss_with_gradients(hits):
    out, none = torch.randn(hits, 3, requires_grad=True), torch.full((hits,), -1)
    for loss in (
        losses.class_loss(out, none),
        losses.slot_loss(out, none, none + 1),
        losses.embedding_loss(out[:, :2], out[:, 2], none, none + 1, 2),
    ):
        assert loss.item() == 0
        assert not torch.autograd.grad(loss, out)[0].any()
