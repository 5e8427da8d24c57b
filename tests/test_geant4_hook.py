"""Builds examples/geant4_hook as the manual says, and runs it with and without a generator."""

import json

import numpy as np
import pytest

import pyg_hep
from benchmarks.geant4_job import (
    LAYER_DEPTH,
    SAMPLING_FRACTION,
    Program,
    conda_prefix,
    observables,
    particle_frame,
)
from tests.helpers import needs_onnx

needs_compiler = pytest.mark.skipif(
    conda_prefix() is None,
    reason="needs GEANT4_DATA_DIR in a conda environment with the hook's extra packages",
)
pytestmark = [needs_onnx, needs_compiler, pytest.mark.slow]

# Two voxels. One holds the momentum, times 22 / pdg. The other lies far outside the calorimeter,
# and holds the mean of the uniform numbers plus the mean square of the normal ones.
PROBE = """
<ir_version: 9, opset_import: ["" : 20]>
probe (float[1] momentum, float[40000] uniform, float[50000] normal, int64[1] pdg)
    => (int64[2, 3] cell, float[2, 3] pos, float[2] energy) {
    cell = Constant<value = int64[2, 3] {1, 40, 11, 3, 0, 11}>()
    pos = Constant<value = float[2, 3] {20.5, 22.6, 12, -300.1, -14.7, 12}>()
    photon = Constant<value = float[1] {22}>()
    code = Cast<to = 1>(pdg)
    factor = Div(photon, code)
    near = Mul(momentum, factor)
    mean = ReduceMean(uniform)
    squares = Mul(normal, normal)
    variance = ReduceMean(squares)
    far = Add(mean, variance)
    energy = Concat<axis = 0>(near, far)
}
"""
PROBE_LAYERS = [{"r_edges": [0], "sectors": 1}] + 44 * [
    {"r_edges": [0, 30, 31, 300, 301], "sectors": 64}
]
PROBE_METADATA = {
    "grid": {"layers": PROBE_LAYERS},
    "species": {11: {"momentum": [0.5, 1]}, 22: {"momentum": [2, 4]}},
}

# What the hook may differ by, beyond four standard errors. Profiles are shares of the energy.
ALLOWED = {
    "response": 0.01,
    "depth, mm": 0.5,
    "radius, mm": 0.15,
    "centre, mm": 0.1,
    "depth profile": 0.01,
    "radial profile": 0.015,
}


def write_probe(path, **changes):
    import onnx

    model = onnx.parser.parse_model(PROBE)
    metadata = {key: json.dumps(value) for key, value in (PROBE_METADATA | changes).items()}
    onnx.helper.set_model_props(model, metadata)
    onnx.save(model, path)
    return path


@pytest.fixture(scope="module")
def program(tmp_path_factory):
    program = Program(conda_prefix(), tmp_path_factory.mktemp("hook"))
    program.build()
    return program


@pytest.fixture(scope="module")
def bundled(program):
    pyg_hep.export_onnx(program.folder / "bundled.onnx", "tungsten-showers")
    return program.folder / "bundled.onnx"


@pytest.fixture(scope="module")
def probe(program):
    return write_probe(program.folder / "probe.onnx")


@pytest.mark.parametrize(
    ("momentum", "entry", "direction"),
    [(10, (0, 0), (0, 0)), (3, (-32.5, 17.5), (0, 0)), (5, (21, -30), (25, 130))],
    ids=["central", "off-centre", "tilted"],
)
def test_fast_showers_match_full_ones(program, bundled, momentum, entry, direction):
    gun = {"momentum": (momentum, momentum), "entry": entry, "direction": direction, "seed": 1}
    full_events = program.simulate(events=100, **gun)
    fast_events = program.simulate(events=200, model=bundled, **gun)
    assert [event["generated"] for event in full_events] == [0] * 100
    assert [event["generated"] for event in fast_events] == [1] * 200

    full = observables(full_events, entry, direction)
    fast = observables(fast_events, entry, direction)
    for name, allowed in ALLOWED.items():
        error = np.sqrt(full[name].var(axis=0) / 100 + fast[name].var(axis=0) / 200)
        difference = fast[name].mean(axis=0) - full[name].mean(axis=0)
        assert np.all(abs(difference) < allowed + 4 * error), (name, difference, error)
    assert fast["response"].std() == pytest.approx(full["response"].std(), rel=0.35)
    assert fast["lit pads"].mean() == pytest.approx(full["lit pads"].mean(), rel=0.1)


def test_the_seed_decides_the_events_and_the_threads_do_not(program, bundled):
    options = {"model": bundled, "events": 20, "momentum": (5, 5)}
    events = program.simulate(seed=1, **options)
    assert program.simulate(seed=1, threads=3, **options) == events
    others = program.simulate(seed=2, **options)
    assert len({round(sum(event["energy"]), 9) for event in events + others}) == 40


@pytest.mark.parametrize(
    ("particle", "momentum", "entry", "direction"),
    [("e-", 1, (11, -23), (0, 0)), ("gamma", 2, (-20, 31), (30, -70))],
)
def test_a_voxel_lands_in_its_place_with_all_its_energy(
    program, probe, particle, momentum, entry, direction
):
    gun = {"momentum": (momentum, momentum), "entry": entry, "direction": direction}
    events = program.simulate(model=probe, particle=particle, events=3, seed=1, **gun)
    phi = 2 * np.pi * 40.5 / 64 - np.pi
    voxel = [30.5 * np.cos(phi), 30.5 * np.sin(phi), 12.5 * LAYER_DEPTH]
    for event in events:
        pads = particle_frame(event, entry, direction)
        centre = np.average(pads, axis=0, weights=event["energy"])
        assert centre == pytest.approx(voxel, abs=2.5)  # half a pad
        assert sum(event["energy"]) == pytest.approx(2 * SAMPLING_FRACTION)
        assert event["leaked"] == pytest.approx(1.5 * SAMPLING_FRACTION, rel=0.02)
    assert len({event["leaked"] for event in events}) == 3


@pytest.mark.parametrize(
    "gun",
    [
        {"particle": "e+"},
        {"particle": "gamma"},  # the probe's photons start at 2 GeV
        {"momentum": (0.4, 0.4)},
        {"momentum": (1.2, 1.2)},  # it slows down into the range
        {"start": 10},
        {"direction": (40, 0)},
        {"entry": (95, 0)},
    ],
    ids=str,
)
def test_geant4_keeps_what_the_model_does_not_cover(program, probe, gun):
    options = {"momentum": (0.8, 0.8), "events": 10, "seed": 1} | gun
    events = program.simulate(model=probe, **options)
    assert [event["generated"] for event in events] == [0] * 10
    response = np.mean([sum(event["energy"]) / event["momentum"] for event in events])
    assert response == pytest.approx(SAMPLING_FRACTION, rel=0.25)


def test_an_idle_hook_changes_nothing(program, probe):
    options = {"momentum": (1.2, 1.2), "events": 3, "seed": 1}
    assert program.simulate(model=probe, **options) == program.simulate(**options)


def test_bad_input_gets_one_message_and_leaves_no_file(program, tmp_path):
    boxes = write_probe(tmp_path / "boxes.onnx", grid={"shape": [5, 5, 5]})
    nameless = write_probe(tmp_path / "nameless.onnx", species={})
    for options, message in [
        ({"model": tmp_path / "missing.onnx"}, "missing.onnx: "),
        ({"model": boxes}, "boxes.onnx: expected an exported generator on a cylinder"),
        ({"model": nameless}, "nameless.onnx: the model does not say which particles"),
        ({"particle": "electron"}, "Geant4 has no particle electron"),
        ({"momentum": (5, 1)}, "--momentum: expected a number from 5"),
        ({"entry": 5}, "--entry lacks a value"),
        ({"energy": 5}, "there is no option --energy"),
    ]:
        result = program.run(out=tmp_path / "events.jsonl", **options)
        assert (result.returncode, result.stderr.count("\n")) == (1, 1)
        assert message in result.stderr
    assert list(tmp_path.glob("events*")) == []
