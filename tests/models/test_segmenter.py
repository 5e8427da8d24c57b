import pytest
import torch
from torch.testing import assert_close
from torch_geometric.data import Batch, HeteroData

import pyg_hep
from pyg_hep import InputError, nn, ops
from pyg_hep.data import Step
from pyg_hep.io.hits import unknown_event_truth
from pyg_hep.models import Segmenter, SegmenterConfig
from pyg_hep.train import TrainingConfig, load_config
from pyg_hep.train.segmentation import SegmentationTask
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


@pytest.mark.parametrize("step", range(2))
@pytest.mark.parametrize("labelled", [True, False])
def test_every_parameter_gets_a_gradient_even_with_an_empty_view(model, events, step, labelled):
    batch = Batch.from_data_list([keep(events[0], yz=[])])
    for name, rows in unknown_event_truth(1, 2).items():
        batch[name] = torch.tensor(rows)
    if not labelled:
        batch["xz"].y[:], batch["xz"].prong[:] = -1, -1
    SegmentationTask(model, TrainingConfig()).loss(Step(batch, 0, step, False, 1, 1.0)).backward()
    bad = [n for n, p in model.named_parameters() if p.grad is None or not p.grad.isfinite().all()]
    assert bad == []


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


@pytest.mark.parametrize("detector", ["nova", "argon"])
def test_bundled_segmenters_run_through_the_three_layers_and_the_kernels(detector, monkeypatch):
    """Each layer must matter: silencing it has to change the result."""
    model = pyg_hep.load_model(f"{detector}-hpst")
    event = pyg_hep.open_dataset(pyg_hep.sample_path(detector))[0]
    for module in "neighbors", "attention", "voxel", "cluster", "linkage":
        monkeypatch.delattr(f"pyg_hep.ops.{module}._definition")
    expected = model.segment(event).class_probability

    def silence(_module, _inputs, out):
        return (0 * out[0], *out[1:]) if isinstance(out, tuple) else 0 * out

    for kind in nn.InterViewAttention, nn.SetAttentionConv, nn.VoxelPool, nn.VoxelUnpool:
        layers = [module for module in model.modules() if isinstance(module, kind)]
        assert len(layers) >= (1 if kind is nn.SetAttentionConv else 2)
        hooks = [layer.register_forward_hook(silence) for layer in layers]
        assert (model.segment(event).class_probability - expected).abs().max() > 0.01
        for hook in hooks:
            hook.remove()


def test_inter_view_attention_carries_messages_between_views(events):
    model = Segmenter(SegmenterConfig(hybrid={"set_blocks": 0}))
    whole, cut = (model(e).class_logits[:5] for e in (events[0], keep(events[0], yz=[0])))
    assert not torch.allclose(whole, cut, atol=1e-4)


@pytest.mark.parametrize("detector", ["nova", "argon"])
def test_an_event_is_the_same_wherever_it_lies(detector):
    model = pyg_hep.load_model(f"{detector}-hpst")
    event = pyg_hep.open_dataset(pyg_hep.sample_path(detector))[1]
    period = torch.tensor(model.config.hybrid.sizes[-1]) * torch.tensor(model.normalization.pixel)
    shifts = period * torch.tensor([[3, 2], [3, -5], [3, 7]])[: len(model.views)]
    moved = event.clone()
    for view, shift in zip(model.views, shifts, strict=True):
        moved[view].pos += shift
    hits, whole, _ = model.reconstruct(event)
    moved_hits, moved_whole, _ = model.reconstruct(moved)
    same = hits.class_probability.argmax(1) == moved_hits.class_probability.argmax(1)
    assert same.float().mean() > 0.98  # a time in pixels is rounded, which moves a few hits
    assert_close(moved_whole.vertex[0], whole.vertex[0] + shifts, atol=0.5, rtol=0)


def test_whole_events_are_the_same_alone_and_in_a_batch(events):
    model = pyg_hep.load_model("nova-hpst")
    events = [events[0], keep(events[1], xz=[], yz=[]), keep(events[2], yz=[]), events[3]]
    together = model.annotate(Batch.from_data_list(events)).to_data_list()
    for event, batched in zip(events, together, strict=True):
        alone = model.annotate(event)
        for name in "predicted_vertex", "event_class_probability", "predicted_energy":
            assert_close(batched[name], alone[name], atol=1e-3, rtol=0, equal_nan=True)
        has_hits = [event[view].num_nodes > 0 for view in VIEWS]
        assert alone.predicted_vertex[0].isfinite().all(dim=1).tolist() == has_hits


def test_noise_has_no_prong_and_prongs_count_from_0(model, events):
    for event in events:
        probability, prong = model.segment(event)
        assert torch.equal(prong == -1, probability[:, 0] > 0.5)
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
