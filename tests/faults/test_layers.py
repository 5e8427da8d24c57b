"""Fused layers and kernels give what their definitions give, however torch calls them."""

import os
import resource
import shutil
from pathlib import Path

import pytest
import torch
from torch.autograd import forward_ad, gradgradcheck
from torch.autograd.functional import jacobian
from torch.nn.utils import prune
from torch.testing import assert_close
from torch_geometric.nn import TransformerConv

import pyg_hep
from pyg_hep import diffusion, nn, ops
from tests.helpers import CONVS, ROOT, layer_and_inputs, needs_onnx, python, tensors_in


@pytest.fixture
def twins():
    theirs, ours = TransformerConv(4, 3, 2, edge_dim=2), nn.ViewAttentionConv(4, 3, 2, edge_dim=2)
    ours.load_state_dict(theirs.state_dict())
    return ours, theirs, (torch.randn(9, 4), torch.randint(9, (2, 30)), torch.randn(30, 2))


def test_tangents_under_no_grad(twins):
    *layers, (x, edges, attr) = twins
    with torch.no_grad(), forward_ad.dual_level():
        dual = forward_ad.make_dual(x, torch.randn_like(x))
        ours, theirs = (forward_ad.unpack_dual(f(dual, edges, attr)).tangent for f in layers)
    assert_close(ours, theirs)


@pytest.mark.parametrize("name", ["SetAttentionConv", "VoxelPool"])
def test_tangents_of_the_other_layers_are_finite_differences(name):
    layer, (x, *others) = layer_and_inputs(name, dtype=torch.float64)
    direction = torch.randn_like(x)
    with torch.no_grad():
        with forward_ad.dual_level():
            out = tensors_in(layer(forward_ad.make_dual(x, direction), *others))[0]
            tangent = forward_ad.unpack_dual(out).tangent
        after, before = (tensors_in(layer(x + h * direction, *others))[0] for h in (1e-6, -1e-6))
    assert_close(tangent, (after - before) / 2e-6, atol=1e-6, rtol=1e-5)


@pytest.mark.parametrize("part", ["lin_edge", "lin_key"])
def test_hooks_and_pruning_reach_every_linear_layer(twins, part):
    *layers, inputs = twins
    for layer in layers:
        getattr(layer, part).register_forward_hook(lambda _, __, out: out.tanh())
        prune.l1_unstructured(getattr(layer, part), "weight", 0.5)
        getattr(layer, part).weight_orig.data *= 2
    assert_close(*(layer(*inputs) for layer in layers))


@pytest.mark.parametrize("name", CONVS)
def test_second_derivatives_and_batched_jacobians(name):
    layer, (x, *others) = layer_and_inputs(name, nodes=6, dtype=torch.float64)

    def function(rows):
        return tensors_in(layer(x | {"u": rows} if isinstance(x, dict) else rows, *others))[0]

    rows = x["u"] if isinstance(x, dict) else x
    assert gradgradcheck(function, rows, fast_mode=True)
    assert_close(jacobian(function, rows, vectorize=True), jacobian(function, rows))


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_half_precision_is_accumulated_in_float32(dtype, backend):
    rows, index = torch.full((70_000, 2), 30.0, dtype=dtype), torch.zeros(70_000, dtype=torch.long)
    assert ops.segment_mean(rows, index, 1).tolist() == [[30, 30]]
    assert nn.VoxelPool(1.0)(rows, rows.float())[0].tolist() == [[30, 30]]
    assert float(ops.segment_sum(rows / 64, index, 1)[0, 0]) == pytest.approx(32812.5, rel=0.01)
    assert float(ops.segment_softmax(rows, index, 1).float().sum()) == pytest.approx(2, rel=0.02)


@pytest.mark.parametrize("offset", [2**24, 2**53, 2**60, -(2**62), 2**63 - 9])
def test_huge_event_numbers_change_nothing(offset, backend):
    pos, batch = 5 * torch.rand(60, 2), torch.randint(8, (60,))
    assert ops.knn_graph(pos, 4, batch + offset).equal(ops.knn_graph(pos, 4, batch))
    moved, plain = (nn.VoxelPool(1.0)(pos, pos, batch + shift) for shift in (offset, 0))
    assert_close(moved, (*plain[:2], plain[2] + offset, plain[3]))


def test_event_numbers_too_far_apart_are_an_error(backend):
    with pytest.raises(ValueError, match="too many to number"):
        ops.assign_voxels(torch.rand(2, 2), 1, torch.tensor([-(2**63), 2**63 - 1]))


def test_knn_takes_pyg_s_keywords():
    x = torch.randn(30, 3)
    edges = ops.knn_graph(x=x, k=2, flow="target_to_source", cosine=True, num_workers=2)
    similarity = torch.cosine_similarity(x[:, None], x, dim=2).fill_diagonal_(-2)
    assert edges[1].view(30, 2).equal(similarity.topk(2).indices)
    assert ops.knn(x=x, y=3 * x, k=1, cosine=True)[1].equal(torch.arange(30))


@needs_onnx
@pytest.mark.slow
@pytest.mark.filterwarnings("ignore")
def test_a_user_s_model_exports_with_no_extra_argument(tmp_path):
    import onnxruntime

    class Model(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.near, self.pool = nn.ViewAttentionConv(4, 8, 4, pos_dim=2), nn.VoxelPool(2.0)
            self.all = nn.SetAttentionConv(32, 4, 2)

        def forward(self, x, pos):
            x, _, batch, voxel = self.pool(self.near(x, ops.knn_graph(pos, 3), pos=pos), pos)
            return nn.VoxelUnpool()(self.all(x, batch), voxel)

    model, inputs = Model().eval(), (torch.randn(20, 4), torch.randint(6, (20, 2)).float())
    torch.onnx.export(model, inputs, tmp_path / "m.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "m.onnx")
    x, pos = torch.randn(20, 4), torch.randint(6, (20, 2)).float()
    (found,) = session.run(None, {"x": x.numpy(), "pos": pos.numpy()})
    assert_close(torch.from_numpy(found), model(x, pos), atol=1e-5, rtol=0)


def test_only_translatable_asks_whether_a_model_is_being_exported():
    package = ROOT / "pyg_hep"
    outside = [path for path in package.rglob("*.py") if package / "export" not in path.parents]
    asking = [path for path in outside if "is_exporting" in path.read_text(encoding="utf-8")]
    assert [path.relative_to(package).as_posix() for path in asking] == ["translatable.py"]


FIRST_USE = """
import sys, torch, pyg_hep.nn
from pyg_hep import ops
from pyg_hep.translatable import translatable, translates

@translatable
def own(x):
    return x

@translates(own)
def doubled(x):
    return 2 * x

class Model(torch.nn.Module):
    def forward(self, x):
        def step(number, x):
            return number + 1, own(x) + ops.look_up(x, torch.zeros(2, dtype=torch.long))
        return torch.while_loop(lambda number, _: number < 2, step, (torch.tensor(0), x))[1]

class BeforeLoop(Model):
    def forward(self, x):
        return super().forward(own(x) / 2)

assert not {"pyg_hep.export", "pydantic", "h5py", "lightning"} & set(sys.modules)
x = torch.tensor([1.0, 2.0])
program = torch.export.export(globals()[sys.argv[1]](), (x,), strict=False)
print(program.module()(x).tolist(), "aten.take" in str(program))
for name, module in list(sys.modules.items()):
    for value in vars(module).values() if name.startswith("pyg_hep") else ():
        assert not isinstance(value, torch._subclasses.FakeTensor), name
"""


@pytest.mark.slow
@pytest.mark.parametrize("model", ["Model", "BeforeLoop"])
def test_translations_load_on_first_use_beside_a_user_s_own(model):
    result = python("-c", FIRST_USE, model)
    assert result.stdout == "[9.0, 13.0] True\n", result.stderr


@needs_onnx
@pytest.mark.slow
@pytest.mark.filterwarnings("ignore")
def test_exported_searches_give_the_kernel_s_neighbours_at_every_size(tmp_path):
    import onnxruntime

    class Searches(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.pool = nn.VoxelPool(1.0)

        def forward(self, pos, batch):
            _, pos, batch, _ = self.pool(pos, pos, batch)  # so sizes depend on the data
            others = ops.knn(pos, pos + 1, 3, batch, batch + 1, dims=1)
            return ops.knn_graph(pos, 4, batch), ops.knn_graph(pos, 4, batch, loop=True), others

    def lattice(points):
        return torch.randint(12, (points, 2)).float(), torch.randint(-1, 3, (points,))

    varying = [{0: torch.export.Dim("points")}] * 2
    torch.onnx.export(Searches().eval(), lattice(20), tmp_path / "m.onnx", dynamic_shapes=varying)
    session = onnxruntime.InferenceSession(tmp_path / "m.onnx")
    for points in 1, 7, 900:
        pos, batch = lattice(points)
        found = session.run(None, {"pos": pos.numpy(), "batch": batch.numpy()})
        assert_close(tuple(map(torch.from_numpy, found)), Searches()(pos, batch))


@needs_onnx
@pytest.mark.slow
@pytest.mark.filterwarnings("ignore")
def test_an_exported_sampler_and_its_free_cells_are_torch_s():
    import onnxruntime

    from pyg_hep.export.operators import TRANSLATIONS

    class Model(torch.nn.Module):
        def forward(self, noise, group):
            pos = diffusion.second_order(lambda x, t: x.sin() * t, noise, [1, 0.6, 0.3, 0])
            return ops.snap_to_free_cells(pos + 2, group, (5, 6))

    noise = torch.randn(40, 2)
    group = torch.arange(40) % 2
    traced = torch.export.export(Model().eval(), (noise.flip(0), group), strict=False)
    program = torch.onnx.export(traced, custom_translation_table=TRANSLATIONS)
    session = onnxruntime.InferenceSession(program.model_proto.SerializeToString())
    (found,) = session.run(None, {"noise": noise.numpy(), "group": group.numpy()})
    assert found.tolist() == Model()(noise, group).tolist()


SUMS = """
import sys, numpy as np
from pyg_hep.ops.kernels.segments import add_rows
for width in map(int, sys.argv[1:]):
    rows = np.arange(4 * width, dtype="f").reshape(4, width)
    assert (add_rows(rows, np.zeros(4, int), 1, False) == rows.sum(0)).all(), width
"""


@pytest.mark.slow
def test_the_kernel_cache_never_serves_another_width(tmp_path):
    cache = tmp_path / "cache"
    skipped = shutil.ignore_patterns("__pycache__", "weights", "samples")
    package = shutil.copytree(Path(pyg_hep.__file__).parent, tmp_path / "pyg_hep", ignore=skipped)

    def run(*widths, most_bytes=resource.RLIM_INFINITY):
        def limit():
            resource.setrlimit(resource.RLIMIT_FSIZE, (most_bytes, most_bytes))

        environment = os.environ | {"NUMBA_CACHE_DIR": str(cache), "PYTHONPATH": str(tmp_path)}
        result = python("-c", SUMS, *widths, env=environment, preexec_fn=limit, cwd=tmp_path)
        assert result.returncode == 0, result.stderr
        return {path for path in cache.rglob("*") if path.is_file()}

    before_upgrade = run(3)
    for source in package.glob("ops/kernels/*.py"):
        source.write_text(source.read_text() + "\n")
    after_failed_write = run(8, most_bytes=4000)
    files = run(8)
    assert after_failed_write <= before_upgrade
    (wide,) = files - before_upgrade
    wide.write_bytes(wide.read_bytes()[:-9])
    assert run(3, 8) == run(8, 3)
