from itertools import combinations

import numpy as np
import pytest
import torch
from scipy.cluster.hierarchy import fcluster, linkage

from pyg_hep import ops


def lowest_members(label):
    return [int(np.flatnonzero(label == own)[0]) for own in label]


@pytest.mark.parametrize("seed", range(5))
def test_all_pairs_of_one_view_give_scipy_s_average_linkage(seed, backend, device):
    points = np.random.default_rng(seed).normal(size=(40, 3))
    pairs = torch.tensor(list(combinations(range(40), 2))).T
    score = torch.tensor(1.7 - np.linalg.norm(points[pairs[0]] - points[pairs[1]], axis=1))
    inputs = pairs, score, torch.ones_like(score), torch.zeros(40, dtype=torch.long)
    found = ops.average_linkage(*(tensor.to(device) for tensor in inputs), 1)
    assert found.tolist() == lowest_members(fcluster(linkage(points, "average"), 1.7, "distance"))


def test_two_tracks_of_one_view_are_not_joined_through_another_view(backend):
    pairs, view = torch.tensor([[0, 1, 1], [2, 2, 3]]), torch.tensor([0, 0, 1, 1])
    found = ops.average_linkage(pairs, torch.tensor([3.0, 2, 1]), torch.ones(3), view, 2)
    assert found.tolist() == [0, 1, 0, 1]


@pytest.mark.parametrize("seed", range(20))
def test_the_kernel_gives_the_definition_s_clusters_with_ties_loops_and_repeats(seed):
    torch.manual_seed(seed)
    nodes, links = int(torch.randint(1, 60, ())), seed * 12
    score, weight = torch.randint(-3, 5, (links,)), torch.randint(1, 4, (links,))
    inputs = torch.randint(nodes, (2, links)), score, weight, torch.randint(3, (nodes,)), 3
    with ops.plain_torch():
        expected = ops.average_linkage(*inputs)
    assert torch.equal(ops.average_linkage(*inputs), expected)


@pytest.mark.parametrize(
    ("pair", "view", "links"), [([0, 2], 0, 1), ([-1, 0], 0, 1), ([0, 1], 2, 1), ([0, 1], 0, 2)]
)
def test_the_kernel_refuses_what_it_would_misread(pair, view, links):
    views, ones = torch.tensor([0, view]), torch.ones(links)
    with pytest.raises((IndexError, ValueError), match=r"does not exist|for each pair"):
        ops.average_linkage(torch.tensor([pair]).T, ones, ones, views, 2)


@pytest.mark.parametrize("bad", [torch.nan, torch.inf])
def test_the_kernel_refuses_a_score_that_is_not_finite(bad):
    pairs = torch.tensor([[0], [1]])
    with pytest.raises(ValueError, match="NaN or infinite score"):
        ops.average_linkage(pairs, torch.tensor([bad]), torch.ones(1), torch.tensor([0, 0]), 1)


def test_views_may_be_any_integers_but_not_floats(backend):
    links = torch.tensor([[0], [2]]), torch.ones(1), torch.ones(1)
    assert ops.average_linkage(*links, torch.zeros(3, dtype=torch.int32), 1).tolist() == [0, 1, 0]
    with pytest.raises(ValueError, match="an integer view"):
        ops.average_linkage(*links, torch.zeros(3), 1)
