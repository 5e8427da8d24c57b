import os
from importlib.util import find_spec

import numpy as np
import pytest

import pyg_hep
from benchmarks import layouts
from pyg_hep import InputError, errors
from pyg_hep.cli import main
from pyg_hep.geometry import EPIC
from pyg_hep.sim import CalorimeterSetup, interactions
from tests.helpers import SHARED, needs_shared, read
from tests.io.toys import RAGGED

needs_geant4 = pytest.mark.skipif(
    find_spec("geant4_pybind") is None or "GEANT4_DATA_DIR" not in os.environ,
    reason="needs the sim extra and Geant4's data sets",
)


def test_the_default_calorimeter_is_epic_s():
    assert CalorimeterSetup().grid == EPIC


def test_a_decay_conserves_energy_and_momentum():
    parent = np.array([100.0, -50, 900])
    pion, nucleon = interactions._decay(np.random.default_rng(0), parent, 1232, 140, 939)
    np.testing.assert_allclose(pion + nucleon, parent)
    energies = [np.sqrt(p @ p + m**2) for p, m in ((pion, 140), (nucleon, 939), (parent, 1232))]
    assert energies[0] + energies[1] == pytest.approx(energies[2])


def test_missing_data_sets_are_explained_and_nothing_is_written(tmp_path, monkeypatch):
    monkeypatch.setattr(errors, "find_spec", lambda name: name)
    monkeypatch.setattr(os, "environ", {"HOME": str(tmp_path), "CI": "true"})
    with pytest.raises(InputError, match=r"data sets are missing.*GEANT4_DATA_DIR"):
        pyg_hep.simulate("calorimeter", 1, tmp_path / "a.h5")
    monkeypatch.setattr(errors, "find_spec", lambda name: None)
    with pytest.raises(InputError, match=r"needs the sim extra: pip install geant4.pybind"):
        pyg_hep.simulate("nova", 1, tmp_path / "a.h5")
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize(
    ("detector", "settings", "message"),
    [
        ("calorimeter", {"particle": "pion"}, "pion is no PDG code, and none of pi"),
        ("calorimeter", {"momentum": (5, 1)}, "lower end"),
        ("calorimeter", {"cells": (10, 10, 10)}, "misses this grid"),
        ("calorimeter", {"cells": (0, 10, 10)}, "cells"),
        ("nova", {"particle": "e-"}, "particle: there is no such setting"),
    ],
)
def test_bad_settings_are_refused(tmp_path, detector, settings, message):
    with pytest.raises(InputError, match=message):
        pyg_hep.simulate(detector, 1, tmp_path / "a.h5", **settings)


@needs_geant4
@pytest.mark.slow
def test_jobs_change_nothing_and_no_event_repeats(tmp_path):
    one, two, other = (
        read(pyg_hep.simulate("calorimeter", 60, tmp_path / "a.h5", momentum=(3, 3), **options))
        for options in ({"jobs": 1, "seed": 0}, {"jobs": 2, "seed": 0}, {"jobs": 2})
    )
    assert np.array_equal(one["hcal_cells"], two["hcal_cells"])
    assert len(np.unique(np.r_[two["cluster"][:, 2], other["cluster"][:, 2]])) == 120


@needs_geant4
@pytest.mark.slow
def test_muons_in_another_grid_follow_the_recorded_direction(tmp_path):
    settings = {"particle": "mu-", "momentum": (20, 30), "theta": (2, 4), "threshold": 1e-4}
    grid = {"cells": (40, 50, 12), "pitch": (20, 16, 10)}
    showers = pyg_hep.open_dataset(
        pyg_hep.simulate("calorimeter", 8, tmp_path / "a.h5", **settings, **grid, seed=0)
    )
    assert showers.geometry.shape == (40, 50, 12)
    for shower in showers:
        pos, theta, phi = shower["cell"].pos, shower.theta.deg2rad(), shower.phi.deg2rad()
        line = pos[:, 2:] * theta.tan() * pos.new_tensor([phi.cos(), phi.sin()])
        assert ((pos[:, :2] - line).abs().median(dim=0).values < pos.new_tensor([11, 9])).all()
        assert len(pos[:, 2].unique()) == 12
        assert 0.35e-3 < shower["cell"].x.median() < 0.8e-3  # 2 MeV a cm, in 3 mm of plastic


@needs_geant4
@pytest.mark.slow
@pytest.mark.parametrize("detector", ["calorimeter", "tungsten"])
def test_each_shower_of_a_mixed_gun_has_its_own_particle_s_code(detector, tmp_path):
    settings = {"particle": ["e-", 13], "momentum": (2, 2), "seed": 0, "jobs": 1}
    showers = pyg_hep.open_dataset(pyg_hep.simulate(detector, 10, tmp_path / "a.h5", **settings))
    assert {int(shower.pdg) for shower in showers} == {11, 13}
    for shower in showers:  # only a muon leaves as much in the back half as in the front
        depth, energy = shower["cell"].pos[:, 2], shower["cell"].x[:, 0]
        back = energy[depth > float(np.median(showers.geometry.depths))].sum() / energy.sum()
        assert (back > 0.25) == (shower.pdg == 13)


@needs_geant4
@pytest.mark.slow
def test_neutrino_events_resemble_the_bundled_ones(tmp_path):
    events = pyg_hep.simulate("nova", 150, tmp_path / "a.h5", seed=0)
    found = pyg_hep.info(events)
    assert found["events"] == 150
    assert found["hits_an_event"]["mean"] == pytest.approx(133, rel=0.25)
    assert pyg_hep.evaluate(events, pyg_hep.predict(events, tmp_path / "p.h5"))["ovr_auc"] > 0.93


def distance_to_vertex(events):
    """For each event and view, how far the nearest hit of a prong is from the true vertex."""
    columns = events.columns(range(len(events)))
    hits, least = columns.hits, np.full((len(events), len(events.views), 2), np.inf)
    offset = hits["pos"] - columns.events["vertex"][columns.event, hits["view"]]
    for row in np.argsort(-np.hypot(*offset.T)):
        if hits["prong"][row] >= 0:
            least[columns.event[row], hits["view"][row]] = offset[row]
    return np.median(np.abs(least), axis=0)


@needs_geant4
@pytest.mark.slow
def test_busy_events_have_cosmic_muons_and_their_largest_interaction_s_truth(tmp_path):
    path = pyg_hep.simulate("nova", 60, tmp_path / "a.h5", cosmic_rays=2, pile_up=0.5, seed=0)
    found, events = pyg_hep.info(path), pyg_hep.open_dataset(path)
    assert found["hits_an_event"]["mean"] > 250
    assert found["hits_by_class"]["muon"] > 0.4 * found["hits"]
    assert sum(found["events_by_class"].values()) == 60
    assert (distance_to_vertex(events) < 0.6).all()


@needs_geant4
@pytest.mark.slow
def test_argon_events_resemble_the_bundled_ones_and_have_their_truth(tmp_path):
    path = pyg_hep.simulate("argon", 60, tmp_path / "a.h5", energy=(1, 1.5), seed=0)
    events = pyg_hep.open_dataset(path)
    truth = events.columns(range(60))
    assert ((truth.events["energy"] > 0.999) & (truth.events["energy"] < 1.501)).all()
    assert (distance_to_vertex(events) < [3, 1.5]).all()
    muon = np.bincount(truth.event, truth.hits["y"] == events.classes.index("muon"), 60)
    assert (muon[truth.events["event_class"] == 1] > 0).all()
    bundled = pyg_hep.open_dataset(pyg_hep.sample_path("argon")).columns(range(20))
    for name in "x", "rms":
        assert np.median(truth.hits[name]) == pytest.approx(np.median(bundled.hits[name]), rel=0.15)
    assert pyg_hep.evaluate(events, pyg_hep.predict(path, tmp_path / "p.h5"))["ovr_auc"] > 0.97


@needs_geant4
@needs_shared
@pytest.mark.slow
def test_tungsten_showers_are_like_those_of_another_program(tmp_path):
    path = pyg_hep.simulate("tungsten", 80, tmp_path / "a.h5", momentum=(2, 4), seed=0)
    xml, other = SHARED / "data/tungsten_binning.xml", SHARED / "data/tungsten_validation.h5"
    assert pyg_hep.open_dataset(path).geometry == pyg_hep.open_dataset(other, binning=xml).geometry

    def observables(file):
        energy = file["incident_energies"][:, 0]
        chosen = (energy >= 2000) & (energy <= 4000)
        share = (file["showers"][chosen] / energy[chosen, None]).reshape(-1, 45, 16, 9)
        sectors = share.sum(axis=(1, 3))
        depth, radius = (
            share.sum(axis=(2, 3)) @ np.arange(45),
            share.sum(axis=(1, 2)) @ np.arange(9),
        )
        lit = (share > 0).sum(axis=(1, 2, 3)) / energy[chosen] ** 0.7
        return np.column_stack([sectors.sum(1), depth, radius, lit, sectors[:, 0], sectors[:, 9]])

    ours, theirs = observables(read(path)), observables(read(other))
    error = theirs.std(axis=0) * np.sqrt(1 / len(ours) + 1 / len(theirs))
    assert (np.abs(ours.mean(axis=0) - theirs.mean(axis=0)) < 4 * error).all()


@needs_geant4
@pytest.mark.slow
def test_muons_cross_each_layer_of_a_ragged_binning(tmp_path):
    xml, out = layouts.binning_xml(tmp_path / "b.xml", RAGGED), tmp_path / "a.h5"
    line = f"simulate tungsten --particle mu- --momentum 20 20 --events 30 --seed 0 --binning {xml}"
    assert main([*line.split(), "--out", str(out)]) == 0
    showers = read(out)["showers"]
    assert showers.shape == (30, 3 + 50 + 8)
    # Each layer has 18 sheets, in each of which a muon leaves about 0.1 MeV.
    for layer, rings in zip(np.split(showers, [3, 53], axis=1), (3, 5, 2), strict=True):
        innermost = layer.reshape(30, -1, rings)[:, :, 0].sum(axis=1)
        assert np.median(innermost) == pytest.approx(18 * 0.11 / 0.033, rel=0.25)
