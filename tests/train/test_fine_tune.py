import pytest
from torch.testing import assert_close

import pyg_hep
from benchmarks import layouts
from pyg_hep import InputError
from pyg_hep.train import load_config
from pyg_hep.train.new_segmenter import new_segmenter
from tests.helpers import small_segmenter
from tests.io.toys import random_hits
from tests.train.runs import config_and_data, history

STILL = {"steps": 1, "fine_tune_rate": 1e-9}


def test_known_classes_keep_their_logits_whatever_their_order(tmp_path):
    config, data = config_and_data("hpst", tmp_path, **STILL)
    classes = {"hadron": ["proton", "pion"], "photon": "photon", "muon": "muon"}
    events, source = pyg_hep.open_dataset(data, classes=classes), pyg_hep.load_model("nova-hpst")
    model = pyg_hep.train_model(config, events, tmp_path / "run", init="nova-hpst")
    model.backbone.scales = source.normalization  # and not those of these few events
    (logits, prongs), (old_logits, old_prongs) = model(events[0]), source(events[0])
    assert model.classes == tuple(classes)
    assert_close([logits[:, 1:], prongs], [old_logits[:, [4, 1]], old_prongs], atol=1e-3, rtol=0)
    assert load_config(tmp_path / "run" / "config.yaml").segmenter.hybrid == source.config.hybrid


def test_renamed_views_keep_every_weight(tmp_path):
    (config, data), source = config_and_data("hpst-paper", tmp_path, **STILL), tmp_path / "old"
    pyg_hep.save_model(old := small_segmenter("hpst-paper"), source)
    events = pyg_hep.open_dataset(data, views=["top", "side"])
    model = pyg_hep.train_model(config, events, tmp_path / "run", init=source)
    assert_close(list(model.parameters()), list(old.parameters()))


def test_other_views_keep_the_weights_that_fit(tmp_path):
    config, _ = config_and_data("hpst", tmp_path, **STILL)
    data = layouts.hit_table(random_hits(0, 3), ("u", "v", "y"))
    model = pyg_hep.train_model(config, data, tmp_path / "run", init="nova-hpst")
    old = pyg_hep.load_model("nova-hpst").backbone
    assert_close(model.backbone.decoder.state_dict(), old.decoder.state_dict())
    assert len(model.backbone.view) == 3


@pytest.mark.parametrize(("name", "init"), [("showers", "epic-showers"), ("fpcd", "epic-fpcd")])
def test_a_generator_starts_ahead(tmp_path, name, init):
    config, data = config_and_data(name, tmp_path, steps=2)
    for start in None, init:
        pyg_hep.train_model(config, data, tmp_path / str(start), init=start)
    fresh, tuned = (history(tmp_path / folder)[-1] for folder in ("None", init))
    assert all(float(tuned[key]) < float(fresh[key]) for key in ("cells_loss", "totals_loss"))
    with pytest.raises(InputError, match="nova-hpst: is a segmenter, but the config is not"):
        pyg_hep.train_model(config, data, tmp_path / "other", init="nova-hpst")


def test_other_classes_and_features_keep_what_the_model_knew():
    source, path = pyg_hep.load_model("argon-hpst"), pyg_hep.sample_path("argon")
    reordered = pyg_hep.open_dataset(path, classes=source.classes[::-1], features=[])[:3]
    design = source.config.model_copy(update={"features": ()})
    model = new_segmenter(design, reordered, source).eval()
    model.normalization = model.backbone.scales = source.normalization.model_copy(
        update={"features": {}}
    )
    event = pyg_hep.open_dataset(path)[0]
    for hits in event.node_stores:
        hits.rms[:] = source.normalization.features["rms"][0]  # at its mean, it has no effect
    expected, found = source.reconstruct(event), model.reconstruct(event)
    assert_close(
        found.hits.class_probability.flip(1), expected.hits.class_probability, atol=1e-3, rtol=0
    )
    assert_close(found.events, expected.events, atol=1e-2, rtol=0)
