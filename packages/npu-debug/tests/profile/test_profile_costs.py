"""The cycle model ranks kernels as a chip would, and says where it was not checked."""

import functools

import pytest
import torch

from npu_core import ir, pipeline
from npu_core.chips import find_chip
from npu_debug.profile import Profile, profile
from npu_debug.profile.observer import Profiler

TILED, SCALAR, INDEXED, LONG_INTEGERS = range(4)
TWINS = """\
@placed(version=1)
def twins(x: pointer(f32), y: pointer(f32), at: pointer(i64), way: i64, n: i64, step: i64):
    X = tensor(x, f32, [1, n * step], [n * step, 1])
    Y = tensor(y, f32, [1, n], [n, 1])
    A = tensor(at, i64, [1, n], [n, 1])
    a = tile(ub, f32, [1, 4096], ND)
    i = tile(ub, i64, [1, 4096], ND)
    if way == 0:
        load(a.at(0), X)
        barrier(pipe='ALL')
        store(Y, a.at(0))
    if way == 1:
        for k in range(0, n):
            v: f32 = run.getval(X[0, k * step].window(1, 1))
            setval(Y[0, k].window(1, 1), v)
    if way >= 2:
        load(i.at(16384), A)
        barrier(pipe='ALL')
    if way == 2:
        gather_gm(a.at(0), X, i.at(16384))
        barrier(pipe='ALL')
        scatter_gm(Y, a.at(0), i.at(16384))
    if way == 3:
        add(i.at(16384), i.at(16384), i.at(16384))
"""

# Each block reads its rows of 512 bytes `turns` times, in transfers of `rows` x `cols` that start `skip` columns in.
READ = """\
@placed(version=1)
def read(x: pointer(f32), blocks: i64, height: i64, pitch: i64, rows: i64, cols: i64, skip: i64, turns: i64):
    X = tensor(x, f32, [blocks * height, pitch], [pitch, 1])
    a = tile(ub, f32, [256, 128], ND)
    with host:
        block_dim = blocks
    for turn in range(0, turns):
        for row in range(block_idx * height, (block_idx + 1) * height, rows):
            for col in range(skip, skip + 128, cols):
                load(a.at(0, rows, cols), X[row, col].window(rows, cols))
"""


@functools.cache
def built(text, chip="910B1"):
    return pipeline.build(ir.parse(text, "kernel.ir"), pipeline.Options(find_chip(chip), mode="step")).artifact


def twin(way, step=1):
    x, y = torch.randn(4096 * step), torch.zeros(4096)
    found = profile(built(TWINS), (x, y, torch.arange(4096), way, 4096, step))
    assert way == LONG_INTEGERS or torch.equal(y, x[::step])
    return found


@functools.cache
def reader(chip):
    return Profiler(built(READ, chip), dry_run=True)


def read(blocks=1, height=1024, pitch=256, rows=256, cols=128, skip=0, turns=1, chip="910B1"):
    return reader(chip).run((torch.empty(blocks * height, pitch), blocks, height, pitch, rows, cols, skip, turns))


@pytest.mark.parametrize("way", [SCALAR, INDEXED])
def test_a_kernel_that_goes_element_by_element_ranks_below_its_tiled_twin(way):
    found = twin(way)
    assert found.modelled_cycles > 20 * twin(TILED).modelled_cycles
    assert found.modelled_bottleneck == "S"


def test_the_scalar_unit_pays_the_latency_of_gm_once_for_each_cache_line():
    def reading(step):
        return next(one.modelled_cycles for one in twin(SCALAR, step).steps if one.op == "getval") / 4096

    assert reading(step=32) == pytest.approx(11.3 + 420, rel=0.01)
    assert reading(step=1) == pytest.approx(11.3 + (420 + 220) / 32, rel=0.01)


def test_an_instruction_that_the_chip_lacks_is_a_loop_on_the_scalar_unit():
    [add] = (step for step in twin(LONG_INTEGERS).steps if step.op == "add")
    assert (add.pipe, add.modelled_cycles) == ("S", round(4096 * 3 * 11.3))


def test_short_bursts_and_short_transfers_take_longer_for_the_same_bytes():
    long, short_bursts, short_transfers = read(), read(cols=16), read(rows=1, cols=16)
    assert long.gm_bytes == short_bursts.gm_bytes == short_transfers.gm_bytes
    assert 4 * long.modelled_timeline_cycles < short_bursts.modelled_timeline_cycles
    assert 3 * short_bursts.modelled_timeline_cycles < short_transfers.modelled_timeline_cycles


def test_a_misaligned_burst_moves_whole_lines():
    assert read(skip=1).modelled_memory_cycles == pytest.approx(2 * read().modelled_memory_cycles, abs=2)


@pytest.mark.parametrize(("mebibytes", "rate_of_the_second_turn"), [(8, 100), (24, 31)])
def test_bytes_come_again_from_the_l2_cache_only_if_they_fit_it(mebibytes, rate_of_the_second_turn):
    """This chip has 16 MiB. Each core's own share fits that, so it matters that they run side by side."""
    size = mebibytes << 20
    found = read(blocks=8, height=size // 8 // 512, pitch=128, turns=2, chip="950PR_950z")
    assert found.modelled_memory_cycles == pytest.approx(size / 4 * (1 / 31 + 1 / rate_of_the_second_turn), rel=0.01)


def test_a_launch_has_a_cost_of_its_own_that_grows_with_its_cores():
    costs = [found.microseconds(found.modelled_launch_cycles) for found in (read(n, 256) for n in (24, 48, 96))]
    assert costs == pytest.approx([4.2, 6.7, 6.7], abs=0.01)


def test_a_dry_run_gives_the_same_profile_and_is_not_made_where_data_steers_the_kernel():
    x = torch.empty(1024, 256)
    assert read() == profile(built(READ), (x, 1, 1024, 256, 256, 128, 0, 1))
    args = torch.randn(4096), torch.zeros(4096), torch.randperm(4096), INDEXED, 4096, 1
    assert Profiler(built(TWINS), dry_run=True).run(args) == profile(built(TWINS), args)


def test_a_profile_says_where_it_leaves_the_checked_range():
    assert read(blocks=48).unchecked == []
    assert twin(TILED).unchecked == ["it takes under 10 us, less than any timed kernel"]
    assert read(blocks=48, cols=16).unchecked == ["100% of its bytes move in bursts under 128 B"]
    assert "Ascend950PR_950z" in read(chip="950PR_950z").unchecked[0]
    assert twin(SCALAR).unchecked[-1] == "scalar access to GM (getval, setval)"
    found = twin(INDEXED)
    assert found.unchecked[-1].endswith("an element at a time (gather_gm, scatter_gm)")
    assert Profile.from_json(found.to_json()) == found
