"""Particle types, from the files to the scores."""

import numpy as np
import pytest
import torch
from torch.testing import assert_close

import pyg_hep
from benchmarks import layouts
from pyg_hep import InputError
from pyg_hep.cli import main
from pyg_hep.geometry import Grid
from pyg_hep.io.formats.epic_cells import EpicCellsWriter
from pyg_hep.models import GeneratorConfig, ShowerGenerator
from pyg_hep.pretrained.bundled import bundled_models
from pyg_hep.train import RunConfig
from pyg_hep.train.generation import new_generator
from tests.helpers import GENERATORS, read, sample_columns, small_generator, write
from tests.io.toys import RAGGED, needs_tables

GRID = Grid(shape=(5, 5, 10), origin=(-20, -20, 100), pitch=(10, 10, 10), threshold=0.01)
LAYER = {11: 1, 22: 3, 211: 8}


def toy_file(path, pdg, stored=None):
    """Each shower is one cell, in its species' layer. Only pions reach 10 GeV, or 3 degrees."""
    random, pdg = np.random.default_rng(0), np.array(pdg)
    count = len(pdg)
    particles = {
        "momentum": random.uniform(1, np.where(pdg == 211, 20, 5)),
        "theta": random.uniform(0, 1, count) + 3 * (pdg == 211),
        "phi": random.uniform(-180, 180, count),
        "pdg": pdg if stored is None else np.array(stored),
    }
    cell = np.array([(2, 2, LAYER[code]) for code in pdg])
    with EpicCellsWriter(path, GRID, has_phi=True) as writer:
        writer.append(particles, np.arange(count), cell, random.uniform(0.1, 0.2, count))
    return path


def without_codes(path, out):
    return write(
        out, {n: rows for n, rows in read(path).items() if n != "pdg"}, grid=GRID.model_dump_json()
    )


def codes_of(source, **options):
    return np.concatenate(
        [block.pdg for block in pyg_hep.open_dataset(source, **options).blocks()]
    ).tolist()


def untrained(name, path, source=None):
    return new_generator(GeneratorConfig(**GENERATORS[name]), pyg_hep.open_dataset(path), 0, source)


@pytest.fixture(scope="module")
def mixed(tmp_path_factory):
    return toy_file(tmp_path_factory.mktemp("species") / "mixed.h5", [211, 11] * 200)


@pytest.fixture(scope="module")
def run(mixed):
    training = {"batch_showers": 20, "learning_rate": 0.03, "epochs": 3}
    config = RunConfig(generator=GENERATORS["showers"], training=training)
    pyg_hep.train_model(config, mixed, mixed.parent / "run", progress=False)
    return mixed.parent / "run"


@pytest.mark.parametrize(
    "to",
    [
        "epic-cells",
        "epic-images",
        *(pytest.param(table, marks=needs_tables) for table in ("csv", "parquet")),
    ],
)
def test_converting_keeps_the_codes(to, tmp_path):
    stored = [-211, 1000020040, 0]  # float32 would round the alpha particle's
    source = toy_file(tmp_path / "a.h5", [11] * 3, stored)
    pyg_hep.convert(source, tmp_path / "b", to)
    assert codes_of(tmp_path / "b") == stored
    counts = pyg_hep.info(tmp_path / "b")["showers_by_particle"]
    assert counts == {"pi-": 1, "1000020040": 1, "unknown": 1}


def test_the_option_names_unnamed_showers_and_never_renames(tmp_path):
    named = toy_file(tmp_path / "named.h5", [11, 11])
    unnamed = without_codes(named, tmp_path / "unnamed.h5")
    assert "pdg" not in pyg_hep.open_dataset(unnamed)[0]
    assert codes_of([unnamed, named]) == [0, 0, 11, 11]
    assert codes_of([unnamed, named], particle="e-") == [11] * 4
    assert codes_of(unnamed, particle="-11") == [-11] * 2
    assert "pdg" not in pyg_hep.open_dataset(named, particle="unknown")[0]
    with pytest.raises(InputError, match=r"named.h5: shower 0 has the particle e-, but .* is pi\+"):
        codes_of(named, particle=211)
    with pytest.raises(InputError, match="pion is no PDG code, and none of pi"):
        pyg_hep.open_dataset(named, particle="pion")
    with pytest.raises(InputError, match="has showers of e-, but 2 name no particle"):
        untrained("showers", [named, unnamed])


def test_an_xml_names_the_particle_only_if_it_tells_particles_apart(tmp_path):
    showers = layouts.hdf5(tmp_path / "a.h5", layouts.calo_challenge(RAGGED, 2))
    lone = layouts.binning_xml(tmp_path / "lone.xml", RAGGED, 22)
    other = layouts.binning_xml(tmp_path / "other.xml", [([0, 1], 1)], 211)
    both = tmp_path / "both.xml"
    both.write_text((other.read_text() + lone.read_text()).replace("</Bins><Bins>", ""))
    assert codes_of(showers, binning=lone) == [0, 0]
    assert codes_of(showers, binning=both) == [22, 22]
    assert codes_of(showers, binning=both, particle="e-") == [11, 11]
    pyg_hep.convert(pyg_hep.open_dataset(showers, binning=both), tmp_path / "b.h5", "calochallenge")
    assert codes_of(tmp_path / "b.h5") == [22, 22]


def test_one_model_learns_each_species_and_its_range(run):
    model = pyg_hep.load_model(run)
    assert model.species.codes == (11, 211)
    showers = model.generate(3, particle=["e-", 211] * 50, seed=0)
    assert showers.pdg.tolist() == [11, 211] * 50
    assert torch.equal(showers.theta >= 3, showers.pdg == 211)
    layer = GRID.locate(showers["cell"].pos.numpy())[:, 2]
    expected = [LAYER[code] for code in showers.pdg[showers["cell"].batch].tolist()]
    assert len(layer) > 90
    assert (layer == expected).mean() > 0.9
    assert model.generate(10, particle="pi+").pdg.tolist() == [211]
    for momentum, particle, message in (
        (10, "e-", "e-: a momentum of 10 GeV is outside"),
        (3, "gamma", r"has learned e-, pi\+, but not gamma"),
        (3, 0, "say which with --particle"),
    ):
        with pytest.raises(InputError, match=message):
            model.generate(momentum, particle=particle)


def test_like_keeps_each_particle_and_its_phi(run, mixed, tmp_path):
    found = read(pyg_hep.generate(tmp_path / "g.h5", run, like=mixed))
    for name in "pdg", "phi":
        assert np.array_equal(found[name], read(mixed)[name])
    assert (read(pyg_hep.generate(tmp_path / "g.h5", run, like=mixed, phi=5))["phi"] == 5).all()
    assert "GeV e- at" in pyg_hep.show(mixed, 1, model=run).subfigs[0].get_suptitle()

    unnamed = without_codes(toy_file(tmp_path / "e.h5", [11] * 3), tmp_path / "unnamed.h5")
    command = f"generate --like {unnamed} --model {run} --out {tmp_path}/g.h5 --quiet"
    assert main(command.split()) == 1
    assert main([*command.split(), "--particle", "e-"]) == 0
    assert codes_of(tmp_path / "g.h5") == [11] * 3


def test_two_species_with_one_seed_may_be_joined_but_not_one_twice(run, tmp_path):
    paths = [
        pyg_hep.generate(tmp_path / f"{n}.h5", run, momentum=3, particle=own, events=2, seed=1)
        for n, own in enumerate(["e-", "pi+", 11])
    ]
    assert codes_of(paths[:2]) == [11, 11, 211, 211]
    with pytest.raises(InputError, match="has the same seed and settings"):
        pyg_hep.open_dataset(paths[::2])
    shares = [
        pyg_hep.generate(path, run, momentum=3, particle=own, events=2, job=(job, 2))
        for job, (path, own) in enumerate(zip(paths, ["e-", "pi+"], strict=False))
    ]
    with pytest.raises(InputError, match="expected one file from each job of its array"):
        pyg_hep.open_dataset(shares)


def test_bundled_generators_know_their_particle_and_refuse_another(tmp_path):
    for name in bundled_models():
        model = pyg_hep.load_model(name)
        assert not isinstance(model, ShowerGenerator) or model.species.codes, name
    columns = sample_columns("calorimeter", 2)
    electrons = write(tmp_path / "e.h5", columns | {"pdg": [11, 11]})
    message = r"e.h5: the model has learned pi\+, but not e-"
    with pytest.raises(InputError, match=message):
        pyg_hep.generate(tmp_path / "g.h5", like=electrons)
    with pytest.raises(InputError, match=message):
        pyg_hep.show(electrons, model="epic-fpcd")
    unnamed = write(tmp_path / "unnamed.h5", columns)
    assert codes_of(pyg_hep.generate(tmp_path / "g.h5", like=unnamed)) == [211, 211]


def test_a_model_with_no_record_promises_no_particle_until_it_is_named(tmp_path):
    model = small_generator("fpcd-paper")
    before = model.generate(3, seed=0)
    assert "pdg" not in before
    with pytest.raises(InputError, match="did not name their particle"):
        model.generate(3, particle="e-")
    pyg_hep.save_model(model.name_particle("pi+"), tmp_path / "m.safetensors")
    after = pyg_hep.load_model(tmp_path / "m.safetensors").generate(3, particle="pi+", seed=0)
    assert torch.equal(after["cell"].x, before["cell"].x)
    with pytest.raises(InputError, match=r"has learned pi\+ already"):
        model.name_particle("e-")


def losses(model, batch):
    torch.manual_seed(0)
    return torch.stack(list(model(batch).values())).detach()


@pytest.mark.parametrize("name", GENERATORS)
def test_every_design_sees_the_species_and_fine_tuning_keeps_it(name, tmp_path):
    pdg = [211, 11] * 6
    two = toy_file(tmp_path / "two.h5", pdg)
    source = untrained(name, two)
    for parameter in source.parameters():
        parameter.data += 0.05 * torch.randn_like(parameter)
    batch = pyg_hep.open_dataset(two).batch([0, 2])
    as_pions = losses(source, batch)
    swapped = batch.clone()
    swapped.pdg[:] = 11
    assert (losses(source, swapped) != as_pions).all()

    def tuned(start, stored):
        """On the same showers under other codes. Some scales are measured with random smearing."""
        model = untrained(name, toy_file(tmp_path / "other.h5", pdg, stored), start)
        model.design.load_state_dict(dict(source.design.named_buffers()), strict=False)
        return model

    wider = tuned(source, [211, 22, -11] * 4)
    assert wider.species.codes == (-11, 22, 211)
    assert_close(losses(wider, batch), as_pions)
    single = tuned(source, [211] * 12)
    assert_close(losses(single, batch)[0], as_pions[0])
    assert_close(losses(tuned(single, pdg), batch), losses(single, batch))


def test_scores_refuse_other_species_and_see_swapped_ones(tmp_path, capsys):
    pdg = [211, 11] * 4
    truth = toy_file(tmp_path / "truth.h5", pdg)
    swapped = toy_file(tmp_path / "swapped.h5", pdg, pdg[::-1])
    scores = pyg_hep.evaluate(truth, swapped)
    assert scores["generators"]["swapped"]["cell_emd"]["z_profile_mm"] == 0
    assert scores["by_particle"].keys() == {"e-", "pi+"}
    for own in scores["by_particle"].values():
        distance = own["generators"]["swapped"]["cell_emd"]["z_profile_mm"]
        assert distance == pytest.approx(10 * (LAYER[211] - LAYER[11]))
    assert main(["evaluate", str(truth), str(swapped), "--quiet"]) == 0
    assert "Showers of e- alone" in capsys.readouterr().out

    for stored in [11] * 8, [22, 0] * 4:
        other = toy_file(tmp_path / "other.h5", pdg, stored)
        with pytest.raises(InputError, match=r"other.h5: has showers of .*, but .* has e-, pi\+"):
            pyg_hep.evaluate(truth, other)
    assert "by_particle" not in pyg_hep.evaluate(
        pyg_hep.open_dataset(truth, particle="unknown"), other
    )
