import numpy as np
import torch
from torch.testing import assert_close

from pyg_hep import ops


def test_even_numbers_give_each_class_its_probability(backend):
    probability, uniform = torch.tensor([0, 0.1, 0, 0.6, 0.3, 0]), (torch.arange(1000) + 0.5) / 1000
    drawn = ops.choose(probability.log().expand(1000, -1), uniform.unsqueeze(1))
    assert drawn.bincount(minlength=6).tolist() == [0, 100, 0, 600, 300, 0]


def test_the_extreme_numbers_never_draw_an_impossible_class(backend):
    logits = torch.randn(2000, 60)
    logits[:, [0, -1]] = -1e4
    for number in 0.0, float(np.nextafter(np.float32(1), 0)):
        drawn = ops.choose(logits, torch.full((2000, 1), number))
        assert 0 < drawn.min() <= drawn.max() < 59


def test_summed_terms_by_hand(backend):
    terms, direct = torch.tensor([[1.0, 10, 100]]), torch.tensor([[0, 2]])
    codes, meaning = torch.tensor([[3, 0, 1, 1]]), torch.tensor([2, 1, 0, 0])
    assert_close(ops.summed_terms(terms, direct, codes, meaning), torch.tensor([[12.0, 210]]))


def test_replayed_reads_equal_a_dictionary_s(backend, device):
    reads, batch = torch.randint(12, (60, 5)), torch.randint(6, (60,)).sort().values
    writes, values = torch.rand(60, 12).argsort()[:, :2], torch.randint(1, 99, (60, 2))
    table, expected = {}, []
    for event, wanted, places, new in zip(
        *(t.tolist() for t in (batch, reads, writes, values)), strict=True
    ):
        expected.append([table.get((event, place), 0) for place in wanted])
        table |= {(event, place): value for place, value in zip(places, new, strict=True)}
    inputs = (tensor.to(device) for tensor in (reads, writes, values, batch))
    assert ops.replay_reads(*inputs, 12).tolist() == expected
