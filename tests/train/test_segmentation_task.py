import pytest
import torch
from torch.testing import assert_close

import pyg_hep
from pyg_hep.models.segmentation.points import Points, join_views
from pyg_hep.models.segmentation.shapes import shape_loss
from pyg_hep.train import TrainingConfig
from pyg_hep.train.pile_up import pile_up
from pyg_hep.train.segmentation import SegmentationTask

VIEWS = "xz", "yz"


@pytest.fixture(scope="module")
def events():
    return pyg_hep.open_dataset(pyg_hep.sample_path("nova"))


@pytest.mark.parametrize("seed", range(3))
def test_pile_up_moves_whole_prongs_and_keeps_them_apart(events, seed):
    torch.manual_seed(seed)
    batch = events.batch(range(12))
    piled = pile_up(batch)
    old, new = (
        {k: join_views(b, VIEWS, k) for k in ("pos", "prong", "batch", "y")} for b in (batch, piled)
    )
    old = {key: rows[old["prong"] >= 0] for key, rows in old.items()}
    assert torch.equal(old["y"], new["y"])
    assert new["batch"].max() <= 5
    moved = new["pos"][:, 0] - old["pos"][:, 0]
    prongs = len(torch.stack([old["batch"], old["prong"]]).unique(dim=1).T)
    assert len(new["prong"].unique()) == prongs
    assert (
        len(torch.stack([old["batch"], old["prong"], new["prong"], moved]).unique(dim=1).T)
        == prongs
    )


def test_finishing_undoes_a_wrong_temperature(events):
    task = SegmentationTask(pyg_hep.load_model("nova-hpst"), TrainingConfig())
    batches, found = [events.batch(range(100))], []
    for factor in 1, 1.7:
        task.model = pyg_hep.load_model("nova-hpst")
        for parameter in task.model.head.output.parameters():
            parameter.data[:6] *= factor
        task.finish(batches)
        found.append(task.model.segment(events[0]).class_probability)
    assert_close(*found, atol=1e-3, rtol=0)


def test_the_shape_of_a_prong_by_hand():
    pos, prong = torch.tensor([[0.0, 0], [4, 6], [9, 9], [2, 5]]), torch.tensor([0, 0, -1, 0])
    hits, value = Points(pos, torch.tensor([0, 0, 0, 1]), VIEWS, 1), torch.full((4, 1), 2.0)
    estimates = torch.zeros(4, 8, requires_grad=True)
    size, ends, centre = torch.tensor([3.0, 6]), torch.tensor([4.0, 0]), torch.tensor([2.0, 3])
    rest = torch.tensor([3 * 3 / 4 - 1.5, 2 * torch.tensor(2.1).log()])
    estimates.data[0] = torch.cat(
        [size.log1p() - 3, (ends / 2).log1p() - 1.5, (centre / 3).asinh(), rest]
    )
    shape_loss(estimates, prong, value, hits).backward()
    assert (estimates.grad.abs().amax(dim=1) > 1e-4).tolist() == [False, True, False, True]
