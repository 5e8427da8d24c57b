import numpy as np
import pytest
import torch
from scipy.spatial import cKDTree

from pyg_hep import ops
from pyg_hep.export.translations import neighbors as exported
from pyg_hep.ops import neighbors, windows


def brute_force(x, y, k, batch_x, batch_y, loop=None, dims=None):
    """Rows (point, query), by the documented order."""
    x, y, pairs = x.tolist(), y.tolist(), []
    for i, query in enumerate(y):
        found = sorted(
            (
                not (loop and i == j),
                sum((a - b) ** 2 for a, b in zip(p[:dims], query, strict=False)),
                p,
                j,
            )
            for j, p in enumerate(x)
            if batch_x[j] == batch_y[i] and not (loop is False and i == j)
        )
        pairs += [[entry[-1], i] for entry in found[:k]]
    return pairs


@pytest.mark.parametrize("seed", range(12))
def test_graph_equals_brute_force_on_lattices_with_twins_and_unsorted_batches(backend, seed):
    random = np.random.default_rng(seed)
    count, k, loop = random.integers(1, 200), int(random.choice([1, 3, 8, 20, 150])), seed % 2 == 0
    pos = torch.tensor(random.integers(-4, 5, (count, 2))).float()
    batch = torch.tensor(random.choice([1, 2, 2, 2, 7], count))
    expected = brute_force(pos, pos, k, batch.tolist(), batch.tolist(), loop)
    assert ops.knn_graph(pos, k, batch, loop).T.tolist() == expected


@pytest.mark.parametrize("dims", [None, 1])
@pytest.mark.parametrize("seed", range(4))
def test_knn_equals_brute_force_with_events_missing_on_either_side(backend, seed, dims):
    random = np.random.default_rng(seed)
    x, y = (torch.tensor(random.integers(0, 9, (n, 2))).float() for n in (150, 40))
    batch_x, batch_y = random.choice([0, 1, 3], 150), random.choice([1, 2, 3, 4], 40)
    pairs = ops.knn(x, y, 5, torch.tensor(batch_x), torch.tensor(batch_y), dims=dims)
    assert pairs.flip(0).T.tolist() == brute_force(x, y, 5, batch_x, batch_y, dims=dims)


def test_knn_has_queries_in_row_0_as_in_pyg(backend):
    x, y = torch.tensor([[0.0, 0], [5, 0], [9, 0]]), torch.tensor([[8.0, 0]])
    assert ops.knn(x, y, 2).tolist() == [[0, 0], [2, 1]]


@pytest.mark.parametrize("threads", [1, 2])
def test_a_large_event_equals_scipy(threads):
    torch.set_num_threads(threads)
    pos = torch.randn(20_000, 3, dtype=torch.float64)
    expected = cKDTree(pos.numpy()).query(pos.numpy(), 9)[1][:, 1:]
    assert np.array_equal(ops.knn_graph(pos, 8)[0].view(-1, 8), expected)


def test_the_definition_gives_the_kernel_s_graph_chunk_by_chunk(monkeypatch):
    monkeypatch.setattr(windows, "_PAIRS_PER_CHUNK", {"cpu": 1000})
    pos, batch = torch.randn(500, 2), torch.randint(3, (500,))
    with ops.plain_torch():
        expected = ops.knn_graph(pos, 8, batch)
    assert torch.equal(ops.knn_graph(pos, 8, batch), expected)


@pytest.mark.parametrize("scale", [1e-22, 1e20])
def test_distances_that_underflow_or_overflow_give_the_kernel_s_graph(scale):
    pos = scale * torch.randint(-3, 4, (40, 2))
    with ops.plain_torch():
        expected = ops.knn_graph(pos, 8)
    assert torch.equal(ops.knn_graph(pos, 8), expected)


def test_a_compiled_search_equals_brute_force(backend):
    pos = torch.randint(5, (30, 2)).float()
    batch = torch.randint(3, (30,))
    torch.compiler.reset()
    compiled = torch.compile(ops.knn_graph, fullgraph=True, dynamic=True, backend="aot_eager")
    assert compiled(pos, 4, batch).T.tolist() == brute_force(pos, pos, 4, batch, batch, False)


def test_ties_do_not_depend_on_the_order_of_hits(backend):
    pos = torch.cartesian_prod(torch.arange(12.0), torch.arange(12.0))
    order = torch.randperm(len(pos))
    shuffled = order[ops.knn_graph(pos[order], 6)[0]].view(-1, 6)
    assert torch.equal(shuffled, ops.knn_graph(pos, 6)[0].view(-1, 6)[order])


def test_close_points_far_from_the_origin_under_autocast(backend):
    pos = torch.tensor([2700.0, 0, 3800]).double() + torch.tensor([[0.0], [0.3], [0.7], [1.2]])
    with torch.autocast("cpu", dtype=torch.bfloat16):
        assert ops.knn_graph(pos, 1)[0].tolist() == [1, 0, 1, 2]
        assert ops.knn_graph(pos.float()[:, ::2], 1)[0].tolist() == [1, 0, 1, 2]


def test_no_points_and_one_point(backend):
    none, one = torch.empty(0, 2), torch.zeros(1, 2)
    assert ops.knn_graph(none, 3).shape == ops.knn_graph(one, 3).shape == (2, 0)
    assert ops.knn(none, one, 3).shape == ops.knn(one, none, 3).shape == (2, 0)
    assert ops.knn_graph(one, 3, loop=True).tolist() == [[0], [0]]


@pytest.mark.parametrize("bad", [torch.nan, torch.inf])
def test_a_position_that_is_not_finite_is_refused_with_its_event(bad):
    pos = torch.tensor([[0.0, 0], [1, bad]])
    with pytest.raises(ValueError, match="event 4 of the batch has a NaN or infinite position"):
        ops.knn_graph(pos, 1, torch.tensor([0, 4]))


def test_bad_arguments_are_refused():
    pos = torch.zeros(3, 2)
    with pytest.raises(ValueError, match="k of at least 1"):
        ops.knn_graph(pos, 0)
    with pytest.raises(ValueError, match="each of 3 points"):
        ops.knn_graph(pos, 1, torch.zeros(2, dtype=torch.long))
    with pytest.raises(ValueError, match="2 coordinates a point but y has 3"):
        ops.knn(pos, torch.zeros(3, 3), 1)


def test_neighbours_equal_torch_cluster_s():
    torch_cluster = pytest.importorskip("torch_cluster")
    pos, batch = torch.randn(400, 2), torch.arange(400) // 100
    ours, theirs = ops.knn_graph(pos, 8, batch), torch_cluster.knn_graph(pos, 8, batch)
    assert sorted(ours.T.tolist()) == sorted(theirs.T.tolist())


@pytest.mark.parametrize("loop", [None, False, True])
@pytest.mark.parametrize("dims", [1, 2])
@pytest.mark.parametrize("spread", [(1, 300), (40, 40), (3000, 2)], ids=str)
def test_the_exported_search_by_strips_finds_the_tree_s_neighbours(spread, dims, loop):
    x = (torch.randn(1500, 2) ** 3 * torch.tensor(spread)).round()
    batch_x = torch.multinomial(torch.tensor([0.7, 0.003, 0, 0.3]), 1500, replacement=True)
    y, batch_y = (x[:600].flip(1), torch.randint(5, (600,))) if loop is None else (x, batch_x)
    search = x, y, batch_x, batch_y, 9, dims, loop
    assert torch.equal(exported._nearest_pairs(*search), neighbors.nearest_pairs(*search))
