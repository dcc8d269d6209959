"""Ports come near the least time that the cycle model allows, and the report says why one does not."""

import re
from pathlib import Path

import pytest
import torch

from npu_core import ir, pipeline
from npu_core.diagnostics import Location
from npu_tilelang_migrate import model as m
from npu_tilelang_migrate.migrate.verify import speed
from npu_tilelang_migrate.migrate.verify.operations import operations_of
from npu_tilelang_migrate.migrate.write.preamble import fit_tile

LINEAR = (Path(__file__).parents[4] / "examples" / "tilelang" / "gpu" / "matmul_bias_relu.py").read_text()
PLAIN_GEMM = re.sub(r"for i, j in T.Parallel.*\n.*T.max.*\n", "\n", LINEAR)
PER_TOKEN = """
import tilelang
import tilelang.language as T


@tilelang.jit(out_idx=[-1])
def peaks(N, K, dtype="float32"):
    tokens = T.dynamic("tokens")

    @T.prim_func
    def main(X: T.Tensor((tokens, N), dtype), Y: T.Tensor((tokens, K), "float32")):
        with T.Kernel(tokens, threads=32) as token:
            loaded = T.alloc_shared((N,), dtype)
            scores = T.alloc_fragment((N,), "float32")
            top = T.alloc_fragment((1,), "float32")
            found = T.alloc_shared((K,), "float32")
            T.copy(X[token, 0], loaded)
            T.copy(loaded, scores)
            for k in T.serial(K):
                T.reduce_max(scores, top)
                found[k] = top[0] * 0.25
                for j in T.Parallel(N):
                    if scores[j] == top[0]:
                        scores[j] = -T.infinity("float32")
            T.copy(found, Y[token, 0])

    return main
"""
IN_STRIPS = """
import tilelang
import tilelang.language as T


@tilelang.jit(out_idx=[-1])
def mixed(M, N, strip=32):
    @T.prim_func
    def main(X: T.Tensor((M, 4, N), "float32"), Y: T.Tensor((M, N), "float32")):
        with T.Kernel(M, threads=32) as row:
            x = T.alloc_fragment((4, strip), "float32")
            y = T.alloc_fragment((strip,), "float32")
            {before}
            for turn in T.serial(T.ceildiv(N, strip)):
                T.copy(X[row, 0, turn * strip], x)
                {inside}
                T.reduce_sum(x, y, dim=0, clear=False)
                T.copy(y, Y[row, turn * strip])

    return main
"""
PARTIAL_SUMS = """
import tilelang
import tilelang.language as T


@tilelang.jit(out_idx=[-1])
def dots(M, N, strip=32):
    @T.prim_func
    def main(X: T.Tensor((M, N), "float32"), Y: T.Tensor((M,), "float32")):
        with T.Kernel(T.ceildiv(M, 4), threads=32) as block:
            x, acc = T.alloc_fragment((4, strip), "float32"), T.alloc_fragment((4, strip), "float32")
            total = T.alloc_fragment((4,), "float32")
            T.clear(acc)
            for turn in T.serial(T.ceildiv(N, strip)):
                T.copy(X[block * 4, turn * strip], x)
                for i, j in T.Parallel(4, strip):
                    acc[i, j] += {term}
            T.reduce_sum(acc, total, dim=1)
            T.copy(total, Y[block * 4])

    return main
"""
GATHER = """
import tilelang
import tilelang.language as T


@tilelang.jit(out_idx=[-1])
def gathered(M, N, size):
    @T.prim_func
    def main(X: T.Tensor((M, N), "float16"), Y: T.Tensor((M, N), "float32")):
        with T.Kernel(M, T.ceildiv(N, 64), threads=32) as (i, bx):
            for k in T.Parallel(64):
                j = bx * 64 + k
                wrapped = T.cast(X[i, j % size], "float32")
                repeated = T.cast(X[i, j // size], "float32")
                swapped = T.cast(X[i, T.if_then_else(j < size, j + size, j - size)], "float32")
                Y[i, j] = T.if_then_else(wrapped > 3.0, wrapped + 64 * repeated, swapped)

    return main
"""


def modelled(run, *tensors):
    with speed.modelling() as launches:
        result = run(*(tensor.npu() for tensor in tensors)).cpu()
    return result, launches


@pytest.mark.parametrize(("length", "room", "rounds"), [(49 * 100, 100, 2), (4096, 21, 5), (100, 64, 1), (7, 64, 1)])
def test_tiles_fill_the_last_round_of_the_cores(length, room, rounds):
    assert fit_tile(length, room, cores=48) == -(-length // (48 * rounds))


def test_constants_are_broadcast_before_the_loop(port):
    before, _, loop = port(PER_TOKEN).text.partition("for k in")
    assert "T.vbrc(constant" in before.partition("for turn in")[0]
    assert "T.vbrc(minus_inf" in before
    assert re.findall(r"T\.vbrc\((\w+)|T\.clear", loop) == ["top"]


def test_a_buffer_with_several_values_is_named_for_none_of_them(port):
    text = port((Path(__file__).parents[4] / "examples" / "tilelang" / "gpu" / "swiglu.py").read_text()).text
    assert "T.vcast(work, staging)" in text


@pytest.mark.parametrize(
    "size", [1056, pytest.param(48, marks=pytest.mark.slow), pytest.param(7, marks=pytest.mark.slow)]
)
def test_a_gather_goes_in_runs_where_those_are_aligned(port, load, size):
    x, j = torch.randint(8, (150, 2500), generator=torch.Generator().manual_seed(0)).half(), torch.arange(2500)
    got, (launch,) = modelled(load(port(GATHER).text).gathered(150, 2500, size), x)
    wrapped, repeated, swapped = (
        x[:, at].float() for at in (j % size, j // size, (j - size).where(j >= size, j + size))
    )
    assert torch.equal(got, (wrapped + 64 * repeated).where(wrapped > 3, swapped))
    assert size < 1000 or launch.timing.busy["vector"]["S"] < 40  # To read one gather by elements takes 47 us.
    assert launch.timing.block_dim == 48


@pytest.mark.parametrize("is_carried", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_sums_by_column_become_sums_of_whole_rows_unless_a_turn_reads_them(port, load, is_carried):
    text = port(PARTIAL_SUMS.format(term="x[i, j] + 1 + acc[i, j]" if is_carried else "x[i, j] + 1")).text
    x = torch.randint(-4, 4, (7, 75)).float()
    strips = torch.nn.functional.pad(x, (0, 21)).view(7, 3, 32) + 1  # The zeros past the edge count too.
    expected = (strips.sum(2) * torch.tensor([4, 2, 1] if is_carried else 1)).sum(1)
    assert torch.equal(load(text).dots(7, 75)(x.npu()).cpu(), expected)
    assert ("for turn2 in" in text) == is_carried


def test_a_core_loads_its_next_tile_while_it_works_on_one(port, load):
    module = load(port((Path(__file__).parents[4] / "examples" / "tilelang" / "gpu" / "softmax.py").read_text()).text)
    program = module.softmax_kernel(2000, 1000).program
    lowered = pipeline.lower(program.kernels[0], program.options)
    (loop,) = (step for step in lowered.body if isinstance(step, ir.For))
    assert loop.stages == 2
    waits = (call for call in ir.calls(loop.body) if call.op == "wait_flag" and ("dst", "MTE2") in call.attributes)
    assert {ir.static(call.operands[0]) for call in waits} == {None}  # Each waits only for its own slot.


def test_the_arithmetic_of_an_original_leaves_out_its_indices_and_casts(load):
    module = load(PER_TOKEN.replace('tokens = T.dynamic("tokens")', "tokens = 10"))
    kernel = module.peaks(64, 4, "float16").model
    assert operations_of(kernel, m.static) == 10 * 4 * (64 + 1 + 64)  # A reduction, a product and a compare.
    assert operations_of(load(PER_TOKEN).peaks(64, 4).model, m.static) is None


@pytest.mark.slow
def test_tokens_share_a_tile(port, load):
    x = torch.randn(2000, 64, generator=torch.Generator().manual_seed(0))
    got, (launch,) = modelled(load(port(PER_TOKEN).text).peaks(64, 4), x)
    assert torch.equal(got, x.topk(4).values / 4)
    assert launch.timing.block_dim <= 48
    capped = launch.with_at_most(64 * 48).account  # One repeat on each core.
    assert capped.vector_microseconds == pytest.approx(2 / 1850) and capped.memory_microseconds


@pytest.mark.slow
@pytest.mark.parametrize("is_carried", [False, True])
def test_strips_are_joined_unless_one_hands_something_to_the_next(port, load, is_carried):
    before, inside = ("T.clear(y)", "pass") if is_carried else ("pass", "T.clear(y)")
    text, x = port(IN_STRIPS.format(before=before, inside=inside)).text, torch.randn(3, 4, 96)
    expected = x.sum(1).view(3, 3, 32).cumsum(1).flatten(1) if is_carried else x.sum(1)
    torch.testing.assert_close(load(text).mixed(3, 96)(x.npu()).cpu(), expected)
    assert ("T.ceildiv(N, strip)" in text) == is_carried


@pytest.mark.slow
def test_a_loop_over_whole_steps_is_as_fast_as_one_that_rounds_up(port, load):
    a, b, bias = *torch.randn(2, 256, 256).half(), torch.zeros(256).half()
    down, up = (
        load(port(PLAIN_GEMM.replace("T.ceildiv(K, block_K)", turns)).text)
        for turns in ("K // block_K", "T.ceildiv(K, block_K)")
    )
    (got, (ours,)), (expected, (theirs,)) = (modelled(module.run, a, b, bias) for module in (down, up))
    assert torch.equal(got, expected)
    assert ours.timing.microseconds == pytest.approx(theirs.timing.microseconds, rel=0.01)
    assert ours.account.cube_microseconds == pytest.approx((256 // 16) ** 3 / 24 / 1850, rel=0.01)
    assert not modelled(down.run, a[:, :16].contiguous(), b[:, :16].contiguous(), bias)[0].any()


@pytest.mark.slow
@pytest.mark.parametrize(("turns", "summed"), [("K // block_K", 576), ("T.ceildiv(K, block_K)", 600), ("20", 600)])
def test_a_gemm_loads_deeper_tiles_and_sums_what_the_original_does(port, load, turns, summed):
    a, b = torch.randint(-2, 3, (2, 40, 600), generator=torch.Generator().manual_seed(0)).half()
    text = port(PLAIN_GEMM.replace("T.ceildiv(K, block_K)", turns)).text
    got = load(text).run(a.npu(), b.npu(), torch.zeros(40).half().npu()).cpu()
    assert "tile_K = fit_tile(" in text
    assert torch.equal(got.float(), a[:, :summed].float() @ b[:, :summed].float().T)


@pytest.mark.slow
def test_a_slow_port_is_reported_with_its_cause(port, load):
    module = load(port((Path(__file__).parents[4] / "examples" / "tilelang" / "gpu" / "softmax.py").read_text()).text)
    (line,), warnings = speed.judged(modelled(module.run, torch.randn(480, 512))[1], "softmax", Location("a.py", 1))
    assert re.fullmatch(
        r"modelled time, not measured: [\d.]+ us on an Ascend910B\w* .* bytes need at least 1.38 us .*", line
    )
    assert not warnings
    _, (warning,) = speed.judged(modelled(module.run, torch.randn(2, 100_000))[1], "softmax", Location("a.py", 1))
    assert warning.kind == "SLOW_PORT"
    assert "only 2 of the 48 vector cores" in warning.message
