"""pdb is driven through kernels of each front end, and the values that it shows are checked."""

import bdb
import contextlib

import pytest
import torch

import pypto_pro.language as pl
from npu_core import ir, pipeline
from npu_core.diagnostics import Location
from npu_core.errors import AICError, InvalidKernelError, NpuError
from npu_core.ops.breakpoints import MarkKind, mark
from npu_tilelang_migrate import standin as tilelang
from npu_tilelang_migrate.standin import language as T

ROWS = 4
Matrix = pl.Tensor[[pl.DYNAMIC, pl.DYNAMIC], pl.DT_FP32]


def squared(tile):
    pl.mul(tile, tile, tile)
    pl.add(tile, tile, 1.0)


@pl.jit()
def square_rows(x: Matrix, out: Matrix, shift: pl.DT_INT32):
    tiles = pl.make_tile_group(type=pl.TileType([ROWS, 16], pl.DT_FP32), addrs=0, mutex_ids=[0, 1])
    with pl.section_vector():
        height, width = x.shape
        for row in pl.range(pl.get_block_idx() * ROWS, height, pl.get_block_num() * ROWS):
            part = tiles.next()
            pl.set_validshape(part, [pl.min(ROWS, height - row), width])
            pl.load(part, x, [row, 0])
            breakpoint()
            squared(part)
            pl.store(out, part, [row + shift, 0])


def launch_square_rows(shift=0):
    x, out = torch.arange(140.0).view(14, 10), torch.zeros(14, 10).npu()
    square_rows[None, 2](x.npu(), out, shift)
    return x, out.cpu()


def test_a_breakpoint_shows_tiles_tensors_and_scalars_on_each_core(type_in):
    seen = type_in(*["seen.append((core, unit, row, part, x, ROWS, len(tiles)))", "continue"] * 4)
    x, out = launch_square_rows()
    assert [at[:3] for at in seen] == [(0, "vector", 0), (0, "vector", 8), (1, "vector", 4), (1, "vector", 12)]
    for _, _, row, part, whole, *constants in seen:
        assert torch.equal(part, x[row : row + ROWS])  # The last has only two rows.
        assert torch.equal(whole, x)
        assert constants == [ROWS, 2]
    assert torch.equal(out, x * x + 1)


def test_pdb_steps_through_the_users_lines_and_shows_no_frame_of_ours(type_in, line, capsys):
    seen = type_in(
        *("next", "step", "next", "seen.append(tile)", "where", "up", "seen.append(row)", "down", "longlist"),
        *("return", "seen.append(part)", "list", "disable 1", "continue"),
    )
    x, _ = launch_square_rows()
    assert torch.equal(seen[0], x[:4] ** 2)
    assert seen[1] == 0
    assert torch.equal(seen[2], x[:4] ** 2 + 1)
    printed = capsys.readouterr().out
    assert "Kernel `square_rows` stopped on vector core 0" in printed
    stack = [f"({line('square_rows[None')})launch_square_rows", f"({line('squared(part)')})square_rows"]
    assert all(f"{__file__}{frame}()" in printed for frame in (*stack, f"({line('pl.add(')})squared"))
    assert f"{line('pl.add(')}  ->\t    pl.add(tile, tile, 1.0)" in printed
    assert f"{line('pl.store(')}  ->\t" in printed
    assert "packages" not in printed


def test_conditions_and_further_breakpoints_last_from_launch_to_launch(type_in, line):
    more = f"break {line('pl.store(')}, core == 1 and part.shape[0] < ROWS"
    seen = type_in("condition 1 False", more, "continue", *["seen.append((core, row))", "continue"] * 2)
    launch_square_rows()
    launch_square_rows()
    assert seen == [(1, 12), (1, 12)]
    assert not bdb.Breakpoint.bplist


def test_quit_ends_the_script_before_the_launch_has_written_anything(type_in):
    type_in("next", "next", "next", "quit")
    out = torch.zeros(14, 10).npu()
    with pytest.raises(bdb.BdbQuit):
        square_rows[None, 2](torch.ones(14, 10).npu(), out, 0)
    assert not out.any()


def test_pythonbreakpoint_switches_a_breakpoint_off_and_a_setting_puts_one_in(type_in, line, monkeypatch):
    seen = type_in("seen.append((core, row, tile))", "continue")
    monkeypatch.setenv("PYTHONBREAKPOINT", "0")
    launch_square_rows()
    assert seen == []
    monkeypatch.setenv("NPU_BREAK", f"{__file__}:{line('pl.add(')}, core == 1 and len(tile) == 2")
    seen = type_in("seen.append(tile)", "continue")
    x, _ = launch_square_rows()
    assert torch.equal(*seen, x[12:] ** 2)


def test_after_a_fault_pdb_stops_at_its_line_and_the_error_is_still_raised(type_in, line, monkeypatch, capsys):
    monkeypatch.setenv("PYTHONBREAKPOINT", "0")
    monkeypatch.setenv("NPU_PDB", "1")
    seen = type_in("seen.append((core, row, shift, part))", "continue")
    with pytest.raises(AICError, match="GM_OUT_OF_BOUNDS"):
        launch_square_rows(shift=1)
    ((*scalars, part),) = seen
    assert scalars == [1, 12, 1]
    assert torch.equal(part, torch.arange(120.0, 140.0).view(2, 10) ** 2 + 1)
    assert f"> {__file__}({line('pl.store(')})square_rows()" in capsys.readouterr().out


@pl.vector_function
def halved(tile):
    active = vf.update_mask(40, dtype=pl.DT_FP32)  # noqa: F821
    half = vf.muls(vf.load_align(tile, 0), 0.5, active)  # noqa: F821
    breakpoint()
    vf.store_align(tile, half, active, 0)  # noqa: F821


def on_chip(memory, shape, dtype, address, mutex, **options):
    kind = pl.TileType(shape=shape, dtype=dtype, target_memory=memory, **options)
    return pl.make_tile_group(type=kind, addrs=address, mutex_ids=[mutex]).current()


@pl.jit()
def half_product(a: pl.Tensor[[32, 48], pl.DT_FP16], b: pl.Tensor[[48, 64], pl.DT_FP16]):
    halves = pl.make_tile(pl.TileType([16, 64], pl.DT_FP32), addr=0)
    with pl.section_cube():
        a_staged = on_chip(pl.MemorySpace.Mat, [32, 48], pl.DT_FP16, 0, 0)
        b_staged = on_chip(pl.MemorySpace.Mat, [48, 64], pl.DT_FP16, 0x2000, 1)
        left = on_chip(pl.MemorySpace.Left, [32, 48], pl.DT_FP16, 0, 2)
        right = on_chip(pl.MemorySpace.Right, [48, 64], pl.DT_FP16, 0, 3)
        product = on_chip(pl.MemorySpace.Acc, [32, 64], pl.DT_FP32, 0, 4)
        pl.load(a_staged, a, [0, 0])
        pl.load(b_staged, b, [0, 0])
        pl.move(left, a_staged)
        pl.move(right, b_staged)
        pl.matmul(product, left, right)
        breakpoint()
        pl.move(halves, product, acc_to_vec_mode=pl.AccToVecMode.DualModeSplitM)
        pl.system.set_cross_core(pipe=pl.PipeType.FIX, event_id=0)
    with pl.section_vector():
        pl.system.wait_cross_core(pipe=pl.PipeType.V, event_id=0)
        if pl.get_subblock_idx() == 1:
            halved(halves)


def test_fractal_tiles_come_in_logical_order_and_registers_as_lanes(type_in):
    a, b = torch.randint(-4, 5, (32, 48)).half(), torch.randint(-4, 5, (48, 64)).half()
    seen = type_in(
        *("seen.append((unit, b_staged, left, right, product, halves))", "continue"),
        *("seen.append((unit, core, tile, half, active))", "continue"),
    )
    half_product(a.npu(), b.npu())
    (unit, b_staged, left, right, product, halves), (*who, tile, half, active) = seen
    assert (unit, *who) == ("cube", "vector", 1)
    assert all(map(torch.equal, (b_staged, left, right, product), (b, a, b, a.float() @ b.float())))
    assert halves == ir.Absent("a tile in UB, which this core lacks")
    assert torch.equal(tile, product[16:])
    assert torch.equal(half[:40], product[16, :40] / 2)
    assert active[::4].sum() == 40


@T.macro
def add_one(source, target):
    T.vadd(source, 1.0, target)
    breakpoint()


@tilelang.jit(out_idx=[1], target="npuir")
def chain(steps):
    @T.prim_func
    def main(X: T.Tensor((2 * steps, 20), "float32"), Y: T.Tensor((2 * steps, 20), "float32")):
        with T.Kernel(1, is_npu=True):
            for k in T.Pipelined(steps, num_stages=2):
                first, second, third, fourth = (T.alloc_shared((2, 20), "float32") for _ in range(4))
                start = 2 * k
                T.copy(X[start, 0], first)
                T.vmul(first, 2.0, second)
                T.vmul(second, 3.0, third)
                add_one(third, fourth)
                T.copy(fourth, Y[start, 0])

    return main


def test_tilelang_buffers_have_their_own_values_in_a_pipelined_loop(type_in):
    look = ("seen.append(target)", "up", "seen.append((k, start, steps, first, second, third, X))", "continue")
    seen, x = type_in(*look * 3), torch.arange(120.0).view(6, 20)
    assert torch.equal(chain(3)(x.npu()).cpu(), x * 6 + 1)
    assert len(seen) == 6
    for turn, (target, (k, start, steps, *buffers, whole)) in enumerate(zip(seen[::2], seen[1::2], strict=True)):
        rows = x[2 * turn : 2 * turn + 2]
        assert (k, start, steps) == (turn, 2 * turn, 3)
        assert all(map(torch.equal, (*buffers, target, whole), (rows, rows * 2, rows * 6, rows * 6 + 1, x)))


def test_a_dead_buffer_keeps_its_value_after_its_bytes_have_gone_to_another(type_in):
    b = ir.Builder(location=(place := Location(__file__, 1)))
    x, count = ir.Tensor.dense(b.pointer("x", ir.DType.F32), [2, 3, 8]), b.scalar("count")
    buffers = [b.buffer("value", ir.DType.F32, [2, 3, 8]) for _ in range(4)]
    for source, target in zip([x, *buffers], [*buffers, x], strict=True):
        with b.parallel(("i", 2, 2), ("j", 3, 3), ("k", 8, 8)) as at:
            b.store(target, at, ir.Element(source, at) * 2.0)
    names = {name: ir.View.of(buffer, sizes=[2, 3, count]) for name, buffer in zip("efgh", buffers, strict=True)}
    b.body.append(mark(MarkKind.STOP, [names], place))
    built = pipeline.build(b.finish("doubling"))
    tiles = [tile for tile in ir.find(built.artifact.kernel.body, ir.Tile) if tile.name.startswith("value")]
    assert len({tile.name for tile in tiles}) > len({ir.static(ir.rewrite(t.address, _at_zero)) for t in tiles})

    seen, given = type_in("seen.extend((e, f, g, h))", "continue"), torch.arange(48.0).view(2, 3, 8)
    built.launch(given.clone(), 5)
    assert all(torch.equal(value, given[..., :5] * scale) for value, scale in zip(seen, (2, 4, 8, 16), strict=True))


def _at_zero(node):
    return ir.ZERO if isinstance(node, ir.Var) else node


@tilelang.jit(out_idx=[1])
def reverse():
    @T.prim_func
    def main(X: T.Tensor((2, 8), "float32"), Y: T.Tensor((2, 8), "float32")):
        with T.Kernel(2, threads=8) as bx:
            shared = T.alloc_shared((8,), "float32")
            own = T.alloc_local((1,), "float32")
            tx = T.get_thread_binding()
            shared[tx] = X[bx, tx]
            if bx == 1 and tx == 5:
                breakpoint()
            own[0] = shared[7 - tx]
            Y[bx, tx] = own[0]

    return main


def test_a_gpu_kernel_stops_and_steps_in_one_thread(type_in):
    look = "seen.append((bx, tx, thread, shared.tolist(), own.tolist()))"
    seen, x = type_in(look, "next", "next", look, "continue"), torch.arange(16.0).view(2, 8)
    assert torch.equal(reverse()(x.npu()).cpu(), x.flip(1))
    assert [at[:4] for at in seen] == [(1, 5, 5, x[1].tolist())] * 2
    assert seen[1][4] == [10.0]


def test_a_chips_target_drops_the_stop_with_a_warning(capfd):
    kernel = ir.parse("@logical(version=1)\ndef idle(n: i64):\n    breakpoint(n)\n")
    assert pipeline.lower(kernel, pipeline.Options(target="ascend")).body == ()
    with contextlib.suppress(NpuError):  # Only a machine with CANN can finish the build.
        pipeline.build(kernel, pipeline.Options(target="ascend"))
    assert "does not stop at its `breakpoint()`" in capfd.readouterr().err


def test_text_cannot_make_the_probe_call_an_address():
    kernel = ir.parse("@logical(version=1)\ndef forged():\n    probe(4096, action='reach')\n")
    with pytest.raises(InvalidKernelError, match="only the debugger"):
        pipeline.lower(kernel)
