"""Each kernel against its definition, at sizes, indices and types far from the usual ones.

CI also runs these with numba's checks of bounds.
"""

import numpy as np
import pytest
import torch
from torch.testing import assert_close

from pyg_hep import ops

pytestmark = pytest.mark.parametrize("seed", range(12))

SIZES = 0, 1, 2, 7, 8, 9, 65, 300
OFFSETS = 0, -5, 2**31, 2**53 + 1, -(2**62), 2**63 - 100


class Draws:
    def __init__(self, seed):
        torch.manual_seed(seed)
        self.random, self.dtype = (
            np.random.default_rng(seed),
            [torch.float32, torch.float64][seed % 2],
        )

    def choice(self, options):
        return options[self.random.integers(len(options))]

    def batch(self, size, offset=None):
        offset = self.choice(OFFSETS) if offset is None else offset
        return torch.randint(self.choice([1, 3, 50]), (size,)) + offset

    def points(self, size, scale):
        """On a lattice, so that there are ties and twins."""
        return (torch.randint(-6, 7, (size, 2)) * scale).to(self.dtype)


def assert_as_defined(op, *arguments, **tolerances):
    with ops.plain_torch():
        expected = op(*arguments)
    assert_close(op(*arguments), expected, **tolerances)


def test_neighbours(seed):
    draw = Draws(seed)
    scale, offset = draw.choice([2.0**-30, 1, 2.0**40]), draw.choice(OFFSETS)
    x, y = (draw.points(draw.choice(SIZES), scale) for _ in range(2))
    k = draw.choice([1, 5, 8, 2**62])
    batches = draw.batch(len(x), offset), draw.batch(len(y), offset)
    assert_as_defined(ops.knn, x, y, k, *batches)
    assert_as_defined(ops.knn_graph, x, k, batches[0], bool(seed % 3))


def test_voxels(seed):
    draw = Draws(seed)
    pos = draw.points(draw.choice(SIZES), draw.choice([1, 1000, 2.0**20]))
    assert_as_defined(ops.assign_voxels, pos, draw.choice([0.5, 3, 1e30]), draw.batch(len(pos)))


def test_segments(seed):
    draw = Draws(seed)
    rows = torch.randn(draw.choice(SIZES), draw.choice([0, 1, 129, 300]), dtype=draw.dtype)
    count = draw.choice([1, 4, 1000])
    index = torch.randint(count, (len(rows),))
    for op in ops.segment_sum, ops.segment_mean:
        assert_as_defined(op, rows, index, count, atol=1e-4, rtol=1e-5)
    for wrong in -1, count, 2**62:
        with pytest.raises(IndexError):
            ops.segment_sum(torch.ones(1, 1), torch.tensor([wrong]), count)


def test_attention_and_its_gradients(seed):
    draw = Draws(seed)
    targets, sources, heads = draw.choice(SIZES), draw.choice(SIZES), draw.choice([1, 3])
    links = draw.choice(SIZES) * bool(targets and sources)
    edges = torch.stack([torch.randint(max(n, 1), (links,)) for n in (sources, targets)])
    shapes = [(n, heads, 4) for n in (targets, sources, sources)] + [(links, 3), (4 * heads, 3)]
    scale = draw.choice([1e-10, 1, 5])
    inputs = [(scale * torch.randn(s, dtype=draw.dtype)).requires_grad_() for s in shapes]

    def with_gradients():
        out = ops.neighbor_attention(
            *inputs[:3], edges.to(draw.choice([torch.int32, torch.long])), *inputs[3:]
        )
        return out, torch.autograd.grad(out.sum(), inputs)

    assert_as_defined(with_gradients, atol=2e-2, rtol=1e-3)
    for wrong in -1, 2**62:
        with pytest.raises(IndexError):
            ops.neighbor_attention(*[torch.ones(1, 1, 4)] * 3, torch.tensor([[wrong], [0]]))


def test_clusters(seed):
    draw = Draws(seed)
    points = torch.randn(draw.choice(SIZES[1:]), 2, dtype=draw.dtype)
    score = torch.randint(3, (len(points),))
    radius = draw.choice([0, 0.7, 1e6])
    assert_as_defined(ops.cluster_embeddings, points, score, draw.batch(len(points)), radius)


def test_choices(seed):
    draw = Draws(seed)
    logits = torch.randn(draw.choice(SIZES), draw.choice(SIZES[1:])) * draw.choice([0, 1, 1e30])
    uniform = torch.rand(len(logits), 1).round(decimals=1) * 0.9973
    assert_as_defined(ops.choose, logits, uniform)


def test_replayed_reads(seed):
    draw = Draws(seed)
    steps, size = draw.choice(SIZES[1:]), draw.choice([2, 9, 10_000])
    writes = torch.rand(steps, size).argsort(dim=1)[:, :2]
    values, batch = torch.randint(1, 99, (steps, 2)), draw.batch(steps, 0).sort().values
    assert_as_defined(
        ops.replay_reads, torch.randint(size, (steps, 3)), writes, values, batch, size
    )
    with pytest.raises(IndexError):
        ops.replay_reads(torch.full((steps, 1), size), writes, values, batch, size)
