import pytest
import torch
from torch.testing import assert_close
from torch_geometric.data import Batch, HeteroData

import pyg_hep
from pyg_hep import InputError, nn, ops
from pyg_hep.models import Segmenter, SegmenterConfig
from pyg_hep.train import load_config
from tests.helpers import SEGMENTERS, small_segmenter

VIEWS = "xz", "yz"


@pytest.fixture(params=[*SEGMENTERS, "nova-hpst"])
def model(request):
    name = request.param
    return small_segmenter(name) if name in SEGMENTERS else pyg_hep.load_model(name)


@pytest.fixture
def events():
    return list(pyg_hep.open_dataset(pyg_hep.sample_path("nova"))[:6])


def keep(event, **rows):
    return event.subgraph({view: torch.as_tensor(r, dtype=torch.long) for view, r in rows.items()})


def assert_same_result(ours, theirs):
    for view in VIEWS:
        assert_close(
            ours[view].class_probability, theirs[view].class_probability, atol=2e-5, rtol=0
        )
        assert torch.equal(ours[view].predicted_prong, theirs[view].predicted_prong)


def test_an_event_is_the_same_alone_and_in_a_batch_with_empty_events_and_views(model, events):
    empty, half, single = (keep(events[0], xz=xz, yz=[]) for xz in ([], range(9), [0]))
    events = [empty, *events[:3], half, empty, single, *events[3:], empty]
    together = model.annotate(Batch.from_data_list(events)).to_data_list()
    for event, batched in zip(events, together, strict=True):
        assert_same_result(model.annotate(event), batched)
        assert "class_probability" not in event["xz"]


def test_an_event_is_the_same_with_its_hits_shuffled(model, events):
    for event in events:
        order = {view: torch.randperm(event[view].num_nodes) for view in VIEWS}
        assert_same_result(
            model.annotate(keep(event, **order)), keep(model.annotate(event), **order)
        )


def test_kernels_and_definitions_give_the_same_result(model, events):
    batch = Batch.from_data_list(events)
    with ops.plain_torch():
        expected = model.annotate(batch)
    assert_same_result(model.annotate(batch), expected)


def test_every_parameter_gets_a_gradient_even_with_an_empty_view(model, events):
    sum(out.sum() for out in model(keep(events[0], yz=[]))).backward()
    assert [name for name, p in model.named_parameters() if p.grad is None] == []


@pytest.mark.parametrize(
    ("config", "mixes"),
    [
        (SEGMENTERS["hpst"], True),
        (SEGMENTERS["hpst-paper"], True),
        (SEGMENTERS["gat"], False),
        ({"hybrid": {"mix_views": False}}, False),
        ({"unet": {"width": 8, "heads": 2, "mix_views": False}}, False),
    ],
)
def test_whether_one_view_sees_the_other(config, mixes, events):
    model, hits = Segmenter(SegmenterConfig(**config)), events[0]["xz"].num_nodes
    whole, cut = (
        model(event).class_logits[:hits] for event in (events[0], keep(events[0], yz=[0]))
    )
    assert torch.allclose(whole, cut, atol=1e-5) != mixes


def test_hpst_runs_through_the_public_layers_and_the_kernels(events, monkeypatch):
    model, called = pyg_hep.load_model("nova-hpst"), set()
    for module in model.modules():
        module.register_forward_hook(lambda module, *_: called.add(type(module)))
    for module in "neighbors", "attention", "voxel", "cluster":
        monkeypatch.delattr(f"pyg_hep.ops.{module}._definition")
    model.segment(events[0])
    assert {nn.ViewAttentionConv, nn.SetAttentionConv, nn.VoxelPool, nn.VoxelUnpool} <= called


def test_noise_has_no_prong_and_prongs_count_from_0(model, events):
    for event in events:
        probability, prong = model.segment(event)
        assert torch.equal(prong == -1, probability[:, 0] > model.config.noise_probability)
        assert prong[prong >= 0].unique().tolist() == list(range(prong.max() + 1))


def test_the_paper_s_u_net_doubles_its_width_at_each_pooling(events):
    model, seen = Segmenter(load_config("hpst-paper").segmenter), []
    for module in model.modules():
        if isinstance(module, nn.VoxelPool | nn.VoxelUnpool):
            module.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0].size(1)))
    with torch.no_grad(), ops.plain_torch():
        model(events[0])
    assert seen == [128, 256, 512, 256]


def test_bad_events_are_refused(events):
    model = small_segmenter("hpst")
    events[2]["yz"].x[0] = torch.nan
    with pytest.raises(ValueError, match="event 2 of the batch has a NaN or infinite value"):
        model(Batch.from_data_list(events))
    with pytest.raises(InputError, match="expects the views xz, yz, but the data has u"):
        model(HeteroData(u={"x": torch.ones(1, 1)}))
