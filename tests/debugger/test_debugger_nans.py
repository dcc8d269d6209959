"""`--trap-nan` traces planted faults to their lines, and gives no alarm for masks and padding."""

import math
import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch

import pypto_pro.language as pl
from npu_core import ir, pipeline
from npu_debug.debugger import NonFiniteError
from npu_tilelang_migrate import standin as tilelang
from npu_tilelang_migrate.standin import language as T

EXAMPLES = Path(__file__).parents[2] / "examples"
Matrix = pl.Tensor[[pl.DYNAMIC, 16], pl.DT_FP16]


@pytest.fixture(autouse=True)
def _trapping(monkeypatch):
    monkeypatch.setenv("NPU_TRAP_NAN", "1")


@pl.jit()
def log_shares(x: Matrix, out: Matrix):
    """`log(x ** 3 / sum(x ** 3))` along rows. Rows past the end are padded with zeros, and never stored."""
    kind = pl.TileType([4, 16], pl.DT_FP16)
    with pl.section_vector():
        tile = pl.make_tile_group(type=kind, addrs=0, mutex_ids=[0]).next()
        cubes, scratch = pl.make_tile(kind, addr=256), pl.make_tile(kind, addr=512)
        sums = pl.make_tile(pl.TileType([16, 1], pl.DT_FP16, layout=pl.DN), addr=768)
        row = pl.get_block_idx() * 4
        pl.set_validshape(sums, [4, 1])
        pl.expands(tile, 0.0)
        pl.set_validshape(tile, [pl.min(4, x.shape[0] - row), 16])
        pl.load(tile, x, [row, 0])
        pl.set_validshape(tile, [4, 16])
        pl.mul(cubes, tile, tile)
        pl.mul(cubes, cubes, tile)
        pl.sum(sums, cubes, scratch)
        pl.expand_div(cubes, cubes, sums)
        pl.log(tile, cubes)
        pl.set_validshape(tile, [pl.min(4, x.shape[0] - row), 16])
        pl.store(out, tile, [row, 0])


@tilelang.jit(out_idx=[1], target="npuir")
def log_shares_on_the_npu():
    @T.prim_func
    def main(X: T.Tensor((10, 16), "float16"), Y: T.Tensor((10, 16), "float16")):
        with T.Kernel(3, is_npu=True) as (cid, _):
            x, cubes = T.alloc_shared((4, 16), "float16"), T.alloc_shared((4, 16), "float16")
            sums = T.alloc_shared((4, 1), "float16")
            count = T.min(4, 10 - 4 * cid)
            T.clear(x)
            T.copy(X[4 * cid, 0], x, size=[count, 16])
            for i, j in T.Parallel(4, 16):
                cubes[i, j] = x[i, j] * x[i, j] * x[i, j]  # NPU
            T.reduce_sum(cubes, sums, dim=1)
            T.vdiv(cubes, sums, cubes)
            T.vln(cubes, x)
            T.copy(x, Y[4 * cid, 0], size=[count, 16])

    return main


@tilelang.jit(out_idx=[1])
def log_shares_on_the_gpu():
    @T.prim_func
    def main(X: T.Tensor((10, 16), "float16"), Y: T.Tensor((10, 16), "float16")):
        with T.Kernel(3, threads=32) as bx:
            x, sums = T.alloc_fragment((4, 16), "float16"), T.alloc_fragment((4,), "float16")
            T.copy(X[4 * bx, 0], x)
            for i, j in T.Parallel(4, 16):
                x[i, j] = x[i, j] * x[i, j] * x[i, j]  # GPU
            T.reduce_sum(x, sums, dim=1)
            for i, j in T.Parallel(4, 16):
                share = x[i, j] / sums[i]
                x[i, j] = T.log(share)
            T.copy(x, Y[4 * bx, 0])

    return main


def in_pypto(x):
    log_shares[None, 3](x, out := torch.empty_like(x))
    return out


KERNELS = {
    "pypto": (in_pypto, {"mul": "pl.mul(cubes, cubes", "div": "pl.expand_div(", "log": "pl.log("}),
    "npuir": (lambda x: log_shares_on_the_npu()(x), {"mul": "# NPU", "div": "T.vdiv(", "log": "T.vln("}),
    "gpu": (lambda x: log_shares_on_the_gpu()(x), {"mul": "# GPU", "div": "share = x", "log": "T.log("}),
}
PLANTED = {
    "mul": ([50.0] + [1.0] * 15, ["inf", "2500", "50"]),
    "div": ([0.0] * 16, ["NaN", " 0"]),
    "log": ([-1.0] + [1.0] * 15, ["NaN", "-0.0714"]),
}
"""For each instruction, a row that fails there, and numbers that the message must have."""


@pytest.mark.parametrize("front_end", KERNELS)
@pytest.mark.parametrize("op", PLANTED)
def test_a_planted_fault_is_traced_to_its_line_core_and_operands(front_end, op, line):
    (run, words), (row, numbers) = KERNELS[front_end], PLANTED[op]
    x = torch.ones(10, 16).half()
    x[9] = torch.tensor(row)  # The padding below it has 0 / 0 too, which reaches no output.
    x[0, 3] = math.nan  # This one was given.
    with pytest.raises(NonFiniteError) as caught:
        run(x.npu())
    error, message = caught.value, caught.value.diagnostic.message
    assert (error.op, error.core, error.diagnostic.location.line) == (op, "vector core 2", line(words[op]))
    assert all(number in message for number in (*numbers, "float16", "[9, 0]")), message


@pytest.mark.parametrize("front_end", KERNELS)
def test_padding_and_a_nan_that_was_given_are_no_alarm(front_end):
    x = torch.ones(10, 16).half()
    x[9, 3] = math.nan
    assert KERNELS[front_end][0](x.npu()).isnan().any(1).tolist() == [False] * 9 + [True]


MASKING = """
@logical(version=1)
def masking(x: pointer(f32), masked: pointer(f32), shifted: pointer(f32), count: i64):
    X = tensor(x, f32, [64], [1])
    Masked = tensor(masked, f32, [64], [1])
    Shifted = tensor(shifted, f32, [64], [1])
    logs = buffer(ub, f32, [64])
    peak = buffer(ub, f32, [1])
    for i in parallel((64, 64)):
        logs[i] = select(i < count, log(X[i]), f32(-inf))
    for i in parallel((64, 64)):
        peak[0] = reduce.max(logs[i])
    for i in parallel((64, 64)):
        Masked[i] = logs[i]
        Shifted[i] = tanh(exp(logs[i] - peak[0]))
"""


def test_a_mask_and_what_a_select_discards_are_no_alarm_but_a_row_that_is_all_masked_gets_a_warning(capfd):
    launch = pipeline.build(ir.parse(MASKING, "masking.ir")).launch
    x, masked, shifted = 8.0 - torch.arange(64.0), torch.empty(64), torch.empty(64)
    launch(x, masked, shifted, 8)
    assert masked[8:].eq(-math.inf).all()
    assert "NON_FINITE" not in capfd.readouterr().err
    launch(x, masked, shifted, 0)
    assert "warning[NON_FINITE]" in (said := capfd.readouterr().err)
    assert "`sub` makes the float32 NaN" in said
    with pytest.raises(NonFiniteError, match=r"`log` makes the float32 -inf .* reaches the output masked\[8\]"):
        launch(x, masked, shifted, 9)


@pl.vector_function
def exponentials(tile, count):
    active = vf.update_mask(count, dtype=pl.DT_FP32)  # noqa: F821
    grown = vf.exp(vf.load_align(tile, 0), active)  # noqa: F821
    vf.store_align(tile, vf.sub(grown, grown, active), active, 0)  # noqa: F821


@pl.jit()
def in_registers(x: pl.Tensor[[1, pl.DYNAMIC], pl.DT_FP32]):
    with pl.section_vector():
        tile = pl.make_tile_group(type=pl.TileType([1, 64], pl.DT_FP32), addrs=0, mutex_ids=[0]).next()
        pl.set_validshape(tile, x.shape)
        pl.load(tile, x, [0, 0])
        exponentials(tile, x.shape[1])
        pl.store(x, tile, [0, 0])


def test_with_pdb_an_overflow_in_a_register_stops_at_its_line(line, type_in, monkeypatch):
    monkeypatch.setenv("NPU_PDB", "1")
    seen = type_in("seen.append((count, tile.tolist()))", "continue")
    with pytest.raises(
        NonFiniteError, match=r"`vf_exp` makes the float32 inf at grown\S*\[2\] out of \S+ = 100"
    ) as caught:
        in_registers(torch.tensor([[1.0, math.inf, 100.0]]).npu())
    assert caught.value.diagnostic.location.line == line("grown = ")
    assert seen == [(3, [[1.0, math.inf, 100.0]])]


@pytest.mark.slow
def test_a_compiled_graph_is_traced_to_the_models_line(line):
    def model(x, y):
        shifted = x - 1
        logs = shifted.log()  # The model's line
        harmless = (y + 1).log()
        again = (logs * logs + 1).log()
        return (again * 2 + harmless).sum(1)

    with pytest.raises(NonFiniteError, match="`log` makes the float32 NaN") as caught:
        torch.compile(model)(torch.linspace(0, 4, 256).view(4, 64).npu() + 1e-3, torch.ones(4, 64).npu())
    assert caught.value.diagnostic.location.line == line("# The model's")


# An output with no NaN is not traced at all, so this has every launch traced.
EACH_TRACED = """
import os, runpy, sys
from npu_debug.debugger import nans

nans.has_non_finite = lambda tensor: True
for path in sys.argv[1:]:
    os.environ.pop("TILELANG_ASCEND_MODE", None)
    sys.argv[1:] = []
    runpy.run_path(path, run_name="__main__")
"""
FAULTY_ON_PURPOSE = ("race.py", "demo.py", "exception_dump.py")


@pytest.mark.slow
def test_the_examples_give_no_alarm(tmp_path):
    patterns = ("*.py", "pypto/*.py", "tilelang/*/*.py", "triton-ascend/*.py", "ci/train.py")
    scripts = [path for each in patterns for path in sorted(EXAMPLES.glob(each)) if path.name not in FAULTY_ON_PURPOSE]
    assert len(scripts) > 20
    (driver := tmp_path / "each.py").write_text(EACH_TRACED)
    command = [sys.executable, "-m", "npu_core", "run", "--cuda-as-npu", "--trap-nan", driver, *scripts]
    done = subprocess.run(command, capture_output=True, text=True, env=os.environ, timeout=590, check=False)
    assert (done.returncode, "NON_FINITE" in done.stderr) == (0, False), done.stderr
