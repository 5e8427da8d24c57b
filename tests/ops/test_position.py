import math

import pytest
import torch
from torch.testing import assert_close

from pyg_hep import ops


def test_relative_position_by_hand():
    """An offset of (2, -2) has s = 3."""
    source, target = torch.tensor([[12.0, 5]]), torch.tensor([[10.0, 7]])
    features = ops.relative_position(source, target, torch.zeros(2, 1, dtype=torch.long))
    assert_close(features, torch.tensor([[2 / 3, -2 / 3, 4 / 9, -4 / 9, 4 / 9, math.log(3)]]))
    assert ops.relative_position_channels(2) == 6


@pytest.mark.parametrize("dtype", [torch.long, torch.float32])
def test_local_image_is_a_crop_of_the_dense_map(dtype, backend):
    dense = torch.rand(9, 9) * (torch.rand(9, 9) < 0.4)
    pos = dense.nonzero()
    edges = ops.knn_graph(pos, len(pos), loop=True)
    images = ops.local_image(dense[dense > 0].unsqueeze(1), pos.to(dtype), edges, radius=2)
    padded = torch.nn.functional.pad(dense, (2, 2, 2, 2))
    assert_close(images.view(-1, 5, 5), torch.stack([padded[a : a + 5, b : b + 5] for a, b in pos]))


def test_the_kernel_rounds_and_adds_up_pixels_as_the_definition_does():
    pos = torch.randint(12, (60, 3)) / 2
    arguments = torch.randn(60, 2), pos, ops.knn_graph(pos, 30), 1
    with ops.plain_torch():
        expected = ops.local_image(*arguments)
    assert torch.equal(ops.local_image(*arguments), expected)
