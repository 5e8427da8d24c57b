import pickle
import shutil

import h5py
import numpy as np
import pytest
import torch
import torch_geometric.transforms as T
from torch.testing import assert_close
from torch_geometric.data import Batch
from torch_geometric.loader import DataLoader

import pyg_hep
from pyg_hep import InputError
from pyg_hep.data import ShuffledBatches, stream
from pyg_hep.transforms import RandomMirrorShift
from tests.helpers import sample_columns, write


@pytest.fixture(params=["nova", "calorimeter"])
def events(request):
    return pyg_hep.open_dataset(pyg_hep.sample_path(request.param))


def test_a_sliced_batch_equals_pyg_s_collation_and_comes_apart_again(events):
    chosen = [399, 3, 4, 3, 120, 0]
    ours, theirs = events.batch(chosen), Batch.from_data_list([events[i] for i in chosen])
    assert_close(ours.to_dict(), theirs.to_dict(), atol=0, rtol=0)
    for event, number in zip(ours.to_data_list(), chosen, strict=True):
        assert_close(event.to_dict(), events[number].to_dict(), atol=0, rtol=0)


@pytest.mark.parametrize("context", [None, "fork", pytest.param("spawn", marks=pytest.mark.slow)])
def test_pyg_s_loader_on_a_subset_with_workers(events, context):
    subset = events.shuffle()[:20]
    expected = subset.batch(range(8, 16))  # this opens the file before any fork
    loader = DataLoader(subset, 8, num_workers=bool(context) * 1, multiprocessing_context=context)
    assert_close(list(loader)[1].to_dict(), expected.to_dict())


def test_pyg_s_transforms_apply_to_events_and_batches():
    events = pyg_hep.open_dataset(pyg_hep.sample_path("nova"), transform=T.Constant(7))
    for data in events[2], events.batch([2, 3]), next(iter(DataLoader(events, 2))):
        assert (data["yz"].x[:, 1] == 7).all()


def test_an_empty_view_first_last_or_between_keeps_every_event_s_number(tmp_path):
    columns = {
        "cvnmap_index": [[0, 1], [1, 8001], [2, 1], [3, 8001], [4, 1]],
        "cvnmap_value": [1] * 5,
    }
    batch = pyg_hep.open_dataset(write(tmp_path / "a.h5", columns)).batch(range(5))
    assert batch["yz"].batch.tolist() == [1, 3]
    assert batch["yz"].ptr.tolist() == [0, 0, 1, 1, 2, 2]


def test_hits_are_read_only_when_asked_for(tmp_path):
    path = write(tmp_path / "a.h5", sample_columns("nova", 5))
    events = pyg_hep.open_dataset(path)
    with h5py.File(path, "r+") as file:
        file["cvnmap_value"][:] = 77
    assert (events[4]["xz"].x == 77).all()
    with h5py.File(path) as file:  # the user can still open it beside us
        assert_close(pickle.loads(pickle.dumps(events))[4].to_dict(), events[4].to_dict())


def test_files_that_both_count_from_0_stay_apart_however_many(tmp_path):
    for number in range(20):
        write(tmp_path / f"run{number:02}.h5", sample_columns("nova", 2))
    batch = pyg_hep.open_dataset(tmp_path / "run*.h5").batch(range(40))
    assert batch.event_id.tolist() == [0, 1] * 20
    assert batch.file_id.tolist() == sorted(list(range(20)) * 2)


def test_a_file_listed_twice_or_of_another_kind_is_refused(tmp_path):
    path = shutil.copy(pyg_hep.sample_path("nova"), tmp_path / "a.h5")
    with pytest.raises(InputError, match="listed twice"):
        pyg_hep.open_dataset([path, tmp_path / "*.h5"])
    with pytest.raises(InputError, match=r"55 x 55 x 55 cells.* but .*a\.h5 has 100 planes"):
        pyg_hep.open_dataset([path, pyg_hep.sample_path("calorimeter")])


@pytest.mark.parametrize("batch_events", [None, 16])
def test_each_pass_gives_every_event_once_in_a_new_order(events, batch_events, monkeypatch):
    monkeypatch.setattr(stream, "_RUN_HITS", 500)
    chosen = np.arange(5, 400, 2)
    batches = ShuffledBatches(events, chosen, 1, 2000, batch_events)
    first, second, repeat = (
        torch.cat([step.batch.event_id for step in batches.one_pass(epoch=n)]) for n in (0, 1, 0)
    )
    whole, rest = list(batches.one_pass()), list(batches.one_pass(skip=9))
    assert_close([step.batch.event_id for step in rest], [s.batch.event_id for s in whole[9:]])
    assert sorted(first.tolist()) == sorted(second.tolist()) == chosen.tolist()
    assert torch.equal(first, repeat)
    assert not torch.equal(first, second)


def test_augmentation_is_rigid_and_keeps_the_views_aligned():
    before = pyg_hep.open_dataset(pyg_hep.sample_path("nova")).batch(range(30))
    after, signs = RandomMirrorShift(39.5, 6)(before), set()
    for old, new in zip(before.to_data_list(), after.to_data_list(), strict=True):
        along = torch.cat([new[view].pos[:, 0] - old[view].pos[:, 0] for view in ("xz", "yz")])
        assert len(along.unique()) == 1
        a, b = old["xz"].pos[:, 1], new["xz"].pos[:, 1]
        signs.add(1 if len((b - a).unique()) == 1 else -1 if len((b + a).unique()) == 1 else 0)
    assert signs == {1, -1}


def test_a_mask_selects_its_events(events):
    assert (
        events.batch(events.sizes > 300).event_id.tolist()
        == np.flatnonzero(events.sizes > 300).tolist()
    )


def test_a_file_that_is_replaced_while_open_is_refused(tmp_path):
    events = pyg_hep.open_dataset(write(tmp_path / "a.h5", sample_columns("nova", 5)))
    write(tmp_path / "b.h5", sample_columns("nova", 9)).replace(tmp_path / "a.h5")
    with pytest.raises(InputError, match="has changed since it was opened"):
        events[0]
