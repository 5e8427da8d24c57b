import numpy as np
import pytest
import torch
from scipy.sparse import coo_array, csgraph

from pyg_hep.pretrained.retired.components import connected_components


@pytest.mark.parametrize("edges", [0, 60, 150, "chain"])
def test_components_are_scipy_s(edges, backend, device):
    chain = torch.randperm(200).unfold(0, 2, 1).T
    pairs = chain if edges == "chain" else torch.randint(200, (2, edges))
    label = csgraph.connected_components(
        coo_array((np.ones(pairs.size(1)), pairs.numpy()), (200, 200))
    )[1]
    expected = [np.flatnonzero(label == own).max() for own in label]
    assert connected_components(*pairs.to(device), 200).tolist() == expected
