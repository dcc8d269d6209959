"""Fast mode fuses and skips, and still gives the bits that step mode gives."""

import random
import re

import pytest
import torch

from npu_core import ir, pipeline
from npu_core.chips import Space
from npu_core.ir import DType

SCALE = """
@placed(version=1)
def scale(x: pointer(f32), y: pointer(f32)):
    X = tensor(x, f32, [4, 50], [50, 1])
    Y = tensor(y, f32, [4, 50], [50, 1])
    a = tile(ub, f32, [4, 56], ND)
    load(a.at(0, 4, 50), X)
    mul(a.at(1024, 4, 50), a.at(0, 4, 50), 2.0)
    add(a.at(0, 4, 50), a.at(1024, 4, 50), 1.0)
    store(Y, a.at(0, 4, 50))
"""


def test_a_chain_of_instructions_is_one_loop_from_gm_to_gm(parse):
    source = pipeline.generate(parse(SCALE), pipeline.Options(mode="fast")).files["kernel.cpp"]
    assert len(re.findall(r"for_each_vector", source)) == 1
    assert "npu::copy" not in source
    assert "core.tile" not in source


def test_arguments_that_overlap_get_their_copies_back(parse):
    storage = torch.randn(203)
    expected = torch.cat([storage[:3], storage[:200] * 2 + 1])
    pipeline.build(parse(SCALE), pipeline.Options(mode="fast")).launch(storage[:200], storage[3:])
    assert torch.equal(storage, expected)


@pytest.mark.parametrize("mode", ["fast", "step"])
def test_memory_that_nothing_wrote_is_poison(parse, mode):
    y = torch.zeros(4, 50)
    pipeline.build(
        parse(SCALE.replace("load(a.at(0, 4, 50), X)", "load(a.at(0, 3, 50), X)")), pipeline.Options(mode=mode)
    ).launch(torch.ones(4, 50), y)
    assert y[:3].eq(3).all()
    assert y[3].isnan().all()


HALVES = """
@placed(version=1)
def halves(x: pointer(f16), y: pointer(f32)):
    X = tensor(x, f16, [4, 32], [32, 1])
    Y = tensor(y, f32, [4, 16], [16, 1])
    a = tile(ub, f16, [4, 32], ND)
    wide = tile(ub, f32, [4, 32], ND)
    out = tile(ub, f32, [4, 16], ND)
    load(a.at(0), X)
    cast(wide.at(512), a.at(0))
    fill(out.at(FILLED, 1, 16), 7.0)
    sub(out.at(2048), wide.at(512, 4, 16, col=16), wide.at(512, 4, 16))
    store(Y, out.at(2048))
"""


@pytest.mark.parametrize("is_changed", [False, True])
def test_parts_of_a_widened_tile_are_read_in_gm_unless_it_is_changed(parse, is_changed):
    x, y = torch.randn(4, 32).half(), torch.zeros(4, 16)
    kernel = parse(HALVES.replace("FILLED", "512" if is_changed else "4096"))
    compiled = pipeline.build(kernel, pipeline.Options(mode="fast"))
    compiled.launch(x, y)
    wide = x.float()
    if is_changed:
        wide[0, :16] = 7
    assert torch.equal(y, wide[:, 16:] - wide[:, :16])
    assert ("npu::part_of" in compiled.artifact.sources.files["kernel.cpp"]) != is_changed


def random_kernel(seed):
    """Instructions on tiles that alias, exactly and askew, in loops and branches, with changing valid shapes."""
    choose = random.Random(seed)
    b = ir.Builder()
    source, target = (ir.Tensor.dense(b.pointer(name, DType.I32), (64, 8, 24)) for name in "xy")
    n, rows, flip = b.scalar("n"), b.var("rows"), b.var("flip")
    b.assign(rows, 8)
    b.assign(flip, 0)
    stores = iter(range(64))
    recent = []

    def tile(shape, kind=(8, 24, ir.Layout.ND)):
        address = ir.as_expr(choose.randrange(5) * 1024) + choose.choice([0, 0, 0, 0, flip * 1024])
        return ir.Tile("t", ir.TileType(Space.UB, DType.I32, *kind), address, *shape)

    def read(shape):
        alike = [found for found in recent[-3:] if found.shape == shape]
        return choose.choice(alike) if alike and choose.random() < 0.8 else tile(shape)

    def written(shape):
        recent.append(tile(shape))
        return recent[-1]

    def vector(shape, axis):
        # Beside the other tiles, or in the gap after one.
        kind = (8, 1, ir.Layout.DN) if axis else (1, 24, ir.Layout.ND)
        size = (shape[0], ir.ONE) if axis else (ir.ONE, shape[1])
        return ir.Tile("v", ir.TileType(Space.UB, DType.I32, *kind), ir.as_expr(choose.choice([768, 1792])), *size)

    def block(length, depth):
        shape = (rows, n)
        for _ in range(length):
            if choose.random() < 0.15:
                shape = choose.choice([(rows, n), (ir.Const(8), ir.Const(24)), (ir.Const(3), n)])
            axis, action = choose.randrange(2), choose.randrange(14 if depth < 2 else 12)
            if action < 2:
                tensor = choose.choice([source, source, source, target] if seed % 2 else [source])
                b.call("load", written(shape), ir.View.of(tensor, (choose.randrange(64), 0, 0), shape))
            elif action < 5:
                operands = read(shape), choose.choice([read(shape), read(shape), ir.cast(flip + 3, DType.I32)])
                b.call(choose.choice(["add", "sub", "mul", "xor"]), written(shape), *operands)
            elif action == 5:
                operands = read(shape), ir.Broadcast(vector(shape, axis), axis)
                b.call("sub", written(shape), *operands)
            elif action == 6:
                b.call("reduce_sum", vector(shape, axis), read(shape), axis=axis)
            elif action == 7:
                # A copy may overlap its source askew.
                whole = tile(shape, (8, 32, ir.Layout.ND)) if axis else read(shape)
                b.call("move", *choose.sample([whole, written(shape)], 2))
            elif action < 10:
                b.call("store", ir.View.of(target, (next(stores, 0), 0, 0), shape), read(shape))
            elif action == 10:
                b.assign(flip, 1 - flip % 2 if axis else (flip + n) % 2)
            elif action == 11:
                b.assign(rows, (rows * 5 + 1) % 9)
            else:
                with b.loop("i", 0, 3) if action == 12 else b.when(ir.apply("eq", flip, 0)):
                    block(5, depth + 1)

    block(45, 0)
    return b.finish(f"random_{seed}", ir.Level.PLACED)


@pytest.mark.parametrize(
    "seed",
    [
        *range(3),
        *(pytest.param(seed, marks=[pytest.mark.slow] + [pytest.mark.hosts] * (seed < 8)) for seed in range(3, 120)),
    ],
)
def test_random_placed_kernels_give_the_same_bits_in_both_modes(seed):
    kernel = random_kernel(seed)
    x = torch.randint(-1000, 1000, (64, 8, 24), dtype=torch.int32, generator=torch.Generator().manual_seed(seed))
    fast, step = (pipeline.build(kernel, pipeline.Options(mode=mode)) for mode in ("fast", "step"))
    for n in (24, 13, 0):
        results = x.flip(0), x.flip(0)
        fast.launch(x, results[0], n)
        step.launch(x, results[1], n)
        assert torch.equal(*results)
        assert n == 0 or not torch.equal(results[0], x.flip(0))


@pytest.mark.parametrize("variable", ["NPU_THREADS", "NPU_HOST_ARCH"])
def test_sums_have_the_same_bits_on_any_threads_and_host(parse, monkeypatch, baseline_arch, variable):
    kernel = parse("""
        @logical(version=1)
        def sums(x: pointer(f32), y: pointer(f32), parts: pointer(f32), n: i64):
            X = tensor(x, f32, [64, 4, n], [4 * n, n, 1])
            Y = tensor(y, f32, [1], [1])
            P = tensor(parts, f32, [64], [1])
            with host:
                block_dim = 64
            for r, c in parallel((4, 4), (n, 1024)):
                P[block_idx] = reduce.sum(X[block_idx, r, c])
            sync_all()
            if block_idx == 0:
                for i in parallel((64, 64)):
                    Y[0] = reduce.sum(P[i])
        """)
    x = torch.randn(64, 4, 1003, generator=torch.Generator().manual_seed(0))
    results = []
    for value in ("1", "5") if variable == "NPU_THREADS" else ("native", baseline_arch):
        monkeypatch.setenv(variable, value)
        results.append((torch.empty(1), torch.empty(64)))
        pipeline.build(kernel).launch(x, *results[-1], 1003)
    torch.testing.assert_close(*results, rtol=0, atol=0)
    torch.testing.assert_close(results[0][0][0].double(), x.double().sum(), rtol=0, atol=1e-3)


PRODUCT = """
@placed(version=1)
def product(x: pointer(f32), y: pointer(f32)):
    X = tensor(x, f32, [48, 16], [16, 1])
    Y = tensor(y, f32, [16, 16], [16, 1])
    staged = tile(l1, f32, [16, 16], NZ)
    left = tile(l0a, f32, [16, 16], NZ)
    right = tile(l0b, f32, [16, 16], ZN)
    sums = tile(l0c, f32, [16, 16], NZ)
    with cube:
        load(staged.at(0), X[0, 0].window(16, 16))
        load(staged.at(1024), X[16, 0].window(16, 16))
        move(left.at(0), staged.at(0))
        move(right.at(0), staged.at(1024))
        for i in range(0, 2):
            matmul(sums.at(0), left.at(0), right.at(0))
            load(staged.at(REFILLED), X[32, 0].window(16, 16))
        drain(Y, sums.at(0))
"""


@pytest.mark.parametrize("refilled, moves", [(2048, 0), (1024, 1), (512, 2)])
def test_a_product_reads_its_factors_from_l1_unless_they_are_overwritten_there(parse, refilled, moves):
    x, y = torch.randint(9, (48, 16)).float(), torch.zeros(16, 16)
    compiled = pipeline.build(parse(PRODUCT.replace("REFILLED", str(refilled))), pipeline.Options(mode="fast"))
    compiled.launch(x, y)
    assert torch.equal(y, x[:16] @ x[16:32])
    assert (
        len(re.findall(r"npu::copy_later\(core, (left|right)", compiled.artifact.sources.files["kernel.cpp"])) == moves
    )


def test_constants_that_a_comparison_of_indices_selects_are_stored_whole():
    kernel = ir.parse("""
@logical(version=1)
def first_four(y: pointer(f32)):
    Y = tensor(y, f32, [40], [1])
    for i in parallel((40, 40)):
        Y[i] = select(cast(i, i32) < i32(4), 1.0, 0.0)
""")
    y = torch.empty(40)
    pipeline.build(kernel, pipeline.Options(mode="fast")).launch(y)
    assert y.tolist() == [1] * 4 + [0] * 36
