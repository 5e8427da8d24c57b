import pytest
import torch

from pyg_hep import ops


def test_there_is_no_cap_on_clusters_and_they_are_numbered_by_their_best_seed(backend):
    true = torch.randperm(900) % 300
    embedding = 10.0 * true.unsqueeze(1) + 0.1 * torch.randn(900, 2)
    assert torch.equal(ops.cluster_embeddings(embedding, -true.float(), radius=2), true)


def test_a_point_between_two_centres_joins_the_larger_given_a_bonus(backend):
    embedding, score = torch.tensor([[0.0], [0], [0], [0], [1.5], [2.5]]), -torch.arange(6.0)
    assert ops.cluster_embeddings(embedding, score, radius=1.6).tolist() == [0, 0, 0, 0, 1, 1]
    found = ops.cluster_embeddings(embedding, score, radius=1.6, size_bonus=1)
    assert found.tolist() == [0, 0, 0, 0, 0, 1]


@pytest.mark.parametrize("seed", range(6))
def test_kernel_equals_definition_and_events_are_independent(seed):
    torch.manual_seed(seed)
    embedding, score, batch = torch.randn(200, 3), torch.randn(200), torch.randint(4, (200,)) * 3
    found = ops.cluster_embeddings(embedding, score, batch, 1.2, 0.5)
    with ops.plain_torch():
        assert torch.equal(found, ops.cluster_embeddings(embedding, score, batch, 1.2, 0.5))
    own = batch == 3
    assert torch.equal(
        found[own], ops.cluster_embeddings(embedding[own], score[own], None, 1.2, 0.5)
    )


def test_no_points(backend):
    assert ops.cluster_embeddings(torch.empty(0, 3), torch.empty(0)).shape == (0,)
