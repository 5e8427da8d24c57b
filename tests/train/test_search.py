import csv
from importlib.util import find_spec

import pytest

import pyg_hep
from pyg_hep import InputError
from pyg_hep.models.segmentation.backbones import PaperUNet
from pyg_hep.train import SweepConfig, load_config, search, search_space
from pyg_hep.train.search_space import checked_space, suggest
from tests.train.runs import config_and_data, history

pytestmark = pytest.mark.skipif(not find_spec("optuna"), reason="needs the sweep extra")


def trials(folder):
    with (folder / "trials.csv").open() as file:
        return list(csv.DictReader(file))


def test_a_search_goes_on_after_a_kill_and_writes_its_best_config(tmp_path, monkeypatch):
    config, data = config_and_data("hpst-paper", tmp_path, epochs=7)
    out = tmp_path / "search"
    monkeypatch.setitem(PaperUNet.search_space, "width", [4, 8])
    settings = {"share": 0.5, "epochs": 1}
    pyg_hep.sweep(config, data, out, trials=2, **settings)
    first = trials(out)
    with monkeypatch.context() as patch, pytest.raises(SystemExit):  # noqa: PT012
        patch.setattr(search, "train_model", lambda *_, **__: exit())
        pyg_hep.sweep(config, data, out, trials=3, **settings)
    with (out / "study.log").open("a") as journal:
        journal.write('{"op_code": 5, "wor')
    best = pyg_hep.sweep(config, data, out, trials=3, **settings)
    rows = trials(out)
    assert (rows[:2], [row["trial"] for row in rows]) == (first, ["0", "1", "3"])
    assert len({row["training.learning_rate"] for row in rows}) == 3
    winner = max(rows, key=lambda row: float(row["score"]))
    last = history(out / "trials" / winner["trial"])[-1]
    mean = (float(last["ovr_auc"]) + float(last["segmentation_accuracy"])) / 2
    assert (float(winner["score"]), last["events"]) == (pytest.approx(mean), "13")
    assert load_config(out / "best.yaml") == best
    for key in "neighbors", "stages", "width":
        assert getattr(best.segmenter.unet, key) == int(winner[f"segmenter.unet.{key}"])
    assert (best.training.learning_rate, best.training.epochs) == (
        float(winner["training.learning_rate"]),
        7,
    )
    with pytest.raises(
        InputError, match=r"its search has training.epochs = 1, but this call has 2"
    ):
        pyg_hep.sweep(config, data, out, share=0.5, epochs=2)


@pytest.mark.slow
def test_workers_share_a_generator_s_search_in_a_space_of_one_s_own(tmp_path):
    config, data = config_and_data("showers", tmp_path, steps=2)
    space = {
        "generator.cell_by_cell.width": {"low": 8, "high": 32},
        "training.optimizer": ["adamw"],
    }
    config = config.model_copy(update={"sweep": SweepConfig(space=space, trials=3, share=1)})
    best = pyg_hep.sweep(config, data, tmp_path / "search", workers=2)
    rows = trials(tmp_path / "search")
    winner = min(rows, key=lambda row: float(row["score"]))
    assert (len(rows), best.training.optimizer) == (3, "adamw")
    assert best.generator.cell_by_cell.width == int(winner["generator.cell_by_cell.width"])


@pytest.mark.parametrize("key", ["segmenter.gat.widht", "segmenter.unet.width"])
def test_a_mistyped_key_is_named_before_any_trial(tmp_path, key):
    config, data = config_and_data("gat", tmp_path)
    config = config.model_copy(update={"sweep": SweepConfig(space={key: [4]})})
    with pytest.raises(InputError, match=f"sweep.space: {key}: "):
        pyg_hep.sweep(config, data, tmp_path / "search")
    assert list(tmp_path.iterdir()) == [data]


@pytest.mark.parametrize("name", "hpst hpst-paper gat showers fpcd fpcd-paper caloscore".split())  # noqa: SIM905
def test_the_default_space_suits_each_bundled_config(name):
    assert len(search_space.checked_space(load_config(name), SweepConfig())) >= 2


def test_a_range_is_of_whole_numbers_only_if_its_setting_is():
    import optuna

    ends = {"low": 0, "high": 1, "log": False}
    plan = SweepConfig(space={"training.pile_up": ends, "training.max_shift": ends})
    space, trial = checked_space(load_config("gat"), plan), optuna.create_study().ask()
    assert 0 < suggest(trial, "a", space["training.pile_up"]) < 1
    assert suggest(trial, "b", space["training.max_shift"]) in (0, 1)
