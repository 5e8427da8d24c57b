import numpy as np
import pytest
from scipy import ndimage

import pyg_hep
from pyg_hep.geometry import EPIC, Cylinder, Grid, Layer
from pyg_hep.metrics import ShowerSample
from pyg_hep.metrics.shower_structure import observable_means, structure_observables
from tests.metrics.test_showers import sample

CUBES = Grid(shape=(41, 41, 20), origin=(-200, -200, 1000), pitch=(10, 10, 10), threshold=1e-3)
# A straight track through the middle, which holds nearly all the energy and so is the axis.
CORE = [(20, 20, layer, 1e7) for layer in range(20)]


def observables_of(rows):
    rows = np.array(rows)
    cells = CUBES.read_out(np.zeros(len(rows), int), rows[:, :3].astype(int), rows[:, 3])
    return {name: own[0] for name, own in structure_observables(CUBES, *cells, 1).items()}


def assert_has(found, **expected):
    assert {name: found[name] for name in expected} == pytest.approx(
        expected, abs=1e-3, nan_ok=True
    )


def test_a_straight_track_that_leaves_the_core_and_slows_down():
    found = observables_of(CORE + [(23 + n, 20, 8 + n, np.exp(n / 10)) for n in range(10)])
    assert_has(found, incoming_tracks=1, incoming_layers=20, incoming_turn_back_share=np.nan)
    assert_has(found, secondary_tracks=1, secondary_steep_straight_tracks=1, secondary_steps=9)
    assert_has(found, secondary_outward_cosine=1, secondary_turn_cosine=1, secondary_detour=0)
    assert_has(found, secondary_radius_gained=9, secondary_energy_change=0.1)
    assert_has(found, clusters=2, large_second_cluster=1, halo_branches=1, halo_stepping_share=0.9)
    length = np.sqrt(12 * 2 * np.var(np.arange(10)))
    assert_has(found, halo_greatest_branch_length=length, halo_radial_branch_length=length / 2)
    assert_has(found, halo_branch_thickness=0, halo_tangential_branch_length=0)
    assert found["halo_energy_rise_with_depth"] == pytest.approx(
        found["halo_radius_rise_with_depth"] / 10, rel=1e-3
    )


def test_a_track_that_turns_back():
    path = [30, 30, 29, 29, 30, 31]
    found = observables_of(CORE + [(20, y, 3 + n, 1) for n, y in enumerate(path)] + [(1, 1, 1, 1)])
    assert_has(found, secondary_steps=3, secondary_outward_cosine=1 / 3, secondary_detour=2)
    assert_has(found, secondary_turn_back_share=0.5, secondary_steep_straight_tracks=0)
    assert_has(found, single_cell_clusters=1, second_cluster_cells=6, far_halo_lone_share=1 / 7)


def test_a_fork_ends_a_track():
    stem = [(5, 5, layer, 1) for layer in range(2, 6)]
    found = observables_of(CORE + stem + [(x, 5, z, 1) for x in (4, 6) for z in range(6, 9)])
    assert_has(found, secondary_tracks=3, secondary_layers=10, secondary_steps=0)


def test_clusters_equal_scipy_s_labelling_and_do_not_depend_on_other_showers():
    _, _, shower, cell, energy = sample(range(12))
    found = structure_observables(EPIC, shower, cell, energy, 12)
    for number, image in enumerate(EPIC.images(shower, cell, energy, 12)):
        sizes = np.sort(np.bincount(ndimage.label(image, np.ones((3, 3, 3)))[0].ravel())[1:])
        own = {name: values[number] for name, values in found.items()}
        assert_has(own, clusters=len(sizes), single_cell_clusters=(sizes == 1).sum())
        assert_has(own, second_cluster_cells=np.r_[0, sizes][-2])
        alone = structure_observables(EPIC, *sample([number])[2:], 1)
        assert_has(own, **{name: values[0] for name, values in alone.items()})


def test_showers_with_no_cell_count_nothing_and_have_no_mean():
    nothing = np.zeros(0, int), np.zeros((0, 3), int), np.zeros(0, np.float32)
    means = observable_means(structure_observables(EPIC, *nothing, 3))
    assert means["clusters"] == means["secondary_tracks"] == {"mean": 0, "error": 0}
    assert means["secondary_outward_cosine"] is None
    assert observable_means({"a": np.array([1, np.nan, 3])}) == {"a": {"mean": 2, "error": 1}}


def test_the_track_classifier_sees_a_halo_that_runs_the_wrong_way():
    showers = pyg_hep.open_dataset(pyg_hep.sample_path("calorimeter"))
    *particles, shower, cell, energy = sample(np.sort(np.argsort(-showers.sizes)[:120]))
    real, reversed_halo = ShowerSample(EPIC), ShowerSample(EPIC)
    real.update(*particles, shower, cell, energy)
    cell = cell.copy()
    for number in range(120):
        own = np.flatnonzero(shower == number)
        halo = own[np.abs(cell[own, :2] - np.median(cell[own, :2], axis=0)).max(axis=1) > 1]
        cell[halo, 2] = cell[own, 2].max() + cell[own, 2].min() - cell[halo, 2]
    reversed_halo.update(*particles, *EPIC.read_out(shower, cell, energy))
    scores = real.compare(reversed_halo)
    assert scores["track_classifier"]["auc"] > 0.8
    name = "far_halo_radius_rise_with_depth"
    assert scores["tracks_and_clusters"][name]["mean"] < 0 < real.structure_means()[name]["mean"]


def test_a_cylinder_has_no_tracks():
    rings = ShowerSample(Cylinder(layers=(Layer(r_edges=(0, 1, 2), sectors=4),), threshold=0.5))
    rings.update(np.ones(4), np.zeros(4), np.arange(4), np.zeros((4, 3), int), np.ones(4))
    for scores in rings.compare(rings), rings.compare_halves(2):
        assert scores["track_classifier"] is scores["tracks_and_clusters"] is None
