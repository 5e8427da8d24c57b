import math

import pytest
import torch
from torch.testing import assert_close

import pyg_hep
from pyg_hep.models.segmentation.points import Points, join_views
from pyg_hep.models.segmentation.side_tasks import direction_loss, shape_loss
from pyg_hep.train import TrainingConfig
from pyg_hep.train.augmentation import LabelledHits, pile_up, scatter_prongs, vary_readout
from pyg_hep.train.segmentation import SegmentationTask
from tests.helpers import small_segmenter

VIEWS = "xz", "yz"


@pytest.fixture(scope="module")
def events():
    return pyg_hep.open_dataset(pyg_hep.sample_path("nova"))


def labelled_hits(batch, model):
    truth = [join_views(batch, model.views, name) for name in ("y", "prong")]
    return LabelledHits(*model.inputs(batch), *truth, torch.arange(len(truth[0])))


def distinct(*columns):
    return len(torch.stack(columns).double().unique(dim=1).T)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("crowd", [pile_up, scatter_prongs])
def test_crowding_moves_whole_prongs_and_keeps_them_apart(events, crowd, seed):
    torch.manual_seed(seed)
    before = labelled_hits(events.batch(range(12)), small_segmenter("hpst"))
    rows = torch.arange(len(before.label))
    after = crowd(before._replace(inputs=rows[:, None]))  # so that each hit can be traced
    before = before.rows(after.inputs[:, 0])
    assert torch.equal(before.label, after.label) or (after.label == -1).all()
    assert torch.equal(before.hits.view, after.hits.view)
    assert len(after.label) > 0.8 * len(rows)
    assert distinct(after.hits.group, *after.hits.pos.T) == len(after.label)
    moved, own = after.hits.pos - before.hits.pos, before.prong >= 0
    assert torch.equal(own, after.prong >= 0)
    old, new, view = (
        (before.hits.event[own], before.prong[own]),
        after.prong[own],
        after.hits.view[own],
    )
    assert distinct(new) == distinct(new, *old, after.hits.event[own], moved[own, 0])
    assert distinct(new, view) == distinct(new, view, moved[own, 1])
    if crowd is pile_up:
        assert after.hits.num_events <= 6
        assert (distinct(new), distinct(before.hits.event, moved[:, 0])) == (distinct(*old), 12)


def test_a_varied_readout_changes_gains_drops_channels_and_splits_hits():
    model = pyg_hep.load_model("argon-hpst")
    before = labelled_hits(
        pyg_hep.open_dataset(pyg_hep.sample_path("argon")).batch(range(8)), model
    )
    traced = before._replace(label=torch.arange(len(before.label)))
    after = vary_readout(traced, model.normalization.value_scale, fitted_hits=True)
    origin, copies = after.label, after.label.bincount(minlength=len(before.label))
    assert copies.unique().tolist() == [0, 1, 2]
    assert 0.003 < (copies == 0).float().mean() < 0.15
    assert torch.equal(after.prong, before.prong[origin])
    assert torch.equal(after.hits.pos[:, 1], before.hits.pos[origin, 1])
    # The parts of a split hit keep its charge, up to the gain, and its mean time.
    charge = torch.zeros(len(copies)).index_add(0, origin, after.inputs[:, 0])
    gain = (charge / before.inputs[:, 0])[copies > 0].log()
    assert 0.05 < gain.std() < 0.25
    assert gain.abs().max() < 1
    shift = after.inputs[:, 0] * (after.hits.pos[:, 0] - before.hits.pos[origin, 0])
    shift = torch.zeros(len(copies)).index_add(0, origin, shift) / charge.clamp(min=1)
    assert shift.abs().max() < 1e-3


@pytest.mark.parametrize(("detector", "mirrored"), [("nova", [0, 1]), ("argon", [1, 0])])
def test_only_true_symmetries_are_used_and_the_vertex_moves_along(detector, mirrored):
    model = pyg_hep.load_model(f"{detector}-hpst")
    batch = pyg_hep.open_dataset(pyg_hep.sample_path(detector)).batch([0] * 40)
    batch.vertex = torch.stack([batch[view].pos[0] for view in model.views]).repeat(40, 1, 1)
    moved = SegmentationTask(model, TrainingConfig(max_shift=5)).mirror_and_shift(batch)
    signs = []
    for number, view in enumerate(model.views):
        old, new = (own[view].pos.view(40, -1, 2) for own in (batch, moved))
        assert_close(new[:, 0], moved.vertex[:, number])
        signs.append(((old - old[:, :1]) * (new - new[:, :1])).sum(dim=1).sign())
        assert_close((new - new[:, :1]) * signs[-1][:, None], old - old[:, :1], atol=1e-3, rtol=0)
    signs = torch.stack(signs)
    assert (signs < 0).any(dim=0).any(dim=0).tolist() == [bool(axis) for axis in mirrored]
    assert (signs[..., 0] == signs[0, :, 0]).all()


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
    rest = torch.tensor([3 * 2 / 3 - 1.5, 2 * torch.tensor(2.1).log()])
    estimates.data[0] = torch.cat(
        [size.log1p() - 3, (ends / 2).log1p() - 1.5, (centre / 3).asinh(), rest]
    )
    shape_loss(estimates, prong, value, hits).backward()
    assert (estimates.grad.abs().amax(dim=1) > 1e-4).tolist() == [False, True, False, True]


def test_the_direction_of_a_prong_by_hand():
    """It runs along the diagonal in one view, and along the shared axis in the other."""
    steps = 100 * torch.arange(3.0)
    pos = torch.cat([torch.stack([steps, steps], 1), torch.stack([steps, 0 * steps], 1)])
    hits = Points(pos, torch.tensor([0, 0, 0, 1, 1, 1]), VIEWS, 1)
    diagonal, level = [0, 2, math.log1p(200 * 2**0.5) / 2], [2, 0, math.log1p(200) / 2]
    expected = torch.tensor([[*diagonal, *level, 1, 0]] * 3 + [[*level, *diagonal, 1, 0]] * 3)
    prongs = torch.zeros(6, dtype=torch.long), torch.ones(6, 1), hits
    assert direction_loss(expected, *prongs) < 1e-3
    assert direction_loss(expected.flip(0), *prongs) > 3
