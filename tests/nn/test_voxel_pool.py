import pytest
import torch

from pyg_hep.nn import VoxelPool, VoxelUnpool

X = torch.tensor([[1.0], [10], [3], [100], [7]])
POS = torch.tensor([[0.0, 1], [2, 1], [1, 0], [0, 1], [-0.5, 0]])
BATCH = torch.tensor([0, 0, 0, 2, 0])


@pytest.mark.parametrize(("aggr", "shared"), [("mean", 2), ("max", 3), ("sum", 4)])
def test_pooling_by_hand(aggr, shared):
    x, pos, batch, assignment = VoxelPool(2, aggr)(X, POS, BATCH)
    assert x.tolist() == [[7], [shared], [10], [100]]
    assert pos.tolist() == [[-0.5, 0], [0.5, 0.5], [2, 1], [0, 1]]
    assert batch.tolist() == [0, 0, 0, 2]
    assert assignment.tolist() == [1, 2, 1, 3, 0]


def test_unpooling_concatenates_the_skip():
    x, _, _, assignment = VoxelPool(2)(X, POS, BATCH)
    assert VoxelUnpool()(x, assignment, X).tolist() == [
        [2, 1],
        [10, 10],
        [2, 3],
        [100, 100],
        [7, 7],
    ]


def test_message_hooks_fire():
    pool = VoxelPool(2)
    pool.register_message_forward_hook(lambda _pool, _inputs, messages: 2 * messages)
    assert pool(X, POS, BATCH)[0].tolist() == [[14], [4], [20], [200]]


def test_no_hits():
    assert [tuple(t.shape) for t in VoxelPool(2)(X[:0], POS[:0])] == [(0, 1), (0, 2), (0,), (0,)]
