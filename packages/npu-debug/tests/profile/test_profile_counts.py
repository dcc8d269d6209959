"""Counts are exact, and the modelled timeline follows the kernel's sync."""

import functools
import json

import numpy as np
import pytest
import torch

from npu_core import ir, pipeline
from npu_core.base.inbox import Inbox
from npu_core.chips import find_chip
from npu_debug.profile import profile
from npu_debug.profile.launches import Launches
from npu_debug.profile.trace import trace

# Each block doubles `rows` rows of 1,024 bytes, and reads the first row of x again for each if `again` is set.
DOUBLE = """\
@placed(version=1)
def double(x: pointer(f32), y: pointer(f32), blocks: i64, rows: i64, cols: i64, again: i64, overlap: i64):
    X = tensor(x, f32, [blocks * rows, 256], [256, 1])
    Y = tensor(y, f32, [blocks * rows, 256], [256, 1])
    a = tile(ub, f32, [1, 256], ND)
    with host:
        block_dim = blocks
    for i in range(0, rows):
        if again != 0:
            load(a.at(65536), X[0, 0].window(1, 256))
        load(a.at(i * 1024, 1, cols), X[block_idx * rows + i, 0].window(1, cols))
        set_flag(0, src='MTE2', dst='V')
        wait_flag(0, src='MTE2', dst='V')
        add(a.at(i * 1024, 1, cols), a.at(i * 1024, 1, cols), a.at(i * 1024, 1, cols))
        set_flag(0, src='V', dst='MTE3')
        wait_flag(0, src='V', dst='MTE3')
        store(Y[block_idx * rows + i, 0].window(1, cols), a.at(i * 1024, 1, cols))
        if overlap == 0:
            barrier(pipe='ALL')
"""
ADD_LINE = 14
ADD = 24 + 2 * 4
LOAD, STORE = 420 + 20, 220 + 20
"""The latency, and the least time of a transfer."""

GATHER = """\
@placed(version=1)
def gather(x: pointer(f32), at: pointer(i64)):
    X = tensor(x, f32, [1, 4096], [4096, 1])
    A = tensor(at, i64, [1, 8], [8, 1])
    a = tile(ub, f32, [1, 8], ND)
    i = tile(ub, i64, [1, 8], ND)
    load(i.at(0), A)
    gather_gm(a.at(64), X, i.at(0))
"""

PRODUCT = """\
@placed(version=1)
def product(meets: i64):
    left = tile(l0a, f16, [64, 128], NZ)
    right = tile(l0b, f16, [128, 32], ZN)
    sums = tile(l0c, f32, [64, 32], NZ)
    a = tile(ub, f32, [1, 256], ND)
    with cube:
        matmul(sums.at(0), left.at(0), right.at(0))
        if meets == 1:
            set_cross_core(3, pipe='M', mode='intra_block')
        if meets == 2:
            sync_all(cores='all')
    with vector:
        if meets == 1:
            wait_cross_core(3, pipe='V', mode='intra_block')
        if meets == 2:
            sync_all(cores='all')
        add(a.at(0), a.at(0), a.at(0))
"""


@functools.cache
def built(text):
    options = pipeline.Options(chip=find_chip("910B1"), mode="step")
    return pipeline.build(ir.parse(text, "kernel.ir"), options).artifact


def double(blocks=1, rows=10, cols=256, again=0, overlap=1):
    x, y = torch.randn(blocks * rows, 256), torch.zeros(blocks * rows, 256)
    found = profile(built(DOUBLE), (x, y, blocks, rows, cols, again, overlap))
    assert torch.equal(y[:, :cols], 2 * x[:, :cols])
    return found


def test_bytes_that_are_read_again_count_as_moved_and_not_as_needed():
    found = double(blocks=3, again=1)
    assert (found.gm_bytes_read, found.gm_bytes_written, found.least_gm_bytes) == (60 * 1024, 30 * 1024, 60 * 1024)
    assert (len(found.cores_of("vector")), found.balance, found.bytes_used("ub")) == (3, 1, 11 * 1024)


def test_bursts_are_counted_by_size():
    bursts = double(cols=5, again=1).bursts
    assert [(burst.size, burst.count, burst.gm_bytes) for burst in bursts] == [(16, 20, 400), (1024, 10, 10240)]


def test_a_gather_moves_its_elements_and_not_its_table():
    found = profile(built(GATHER), (torch.zeros(4096), torch.tensor([0, 9, 9, 9, 4095, 1, 2, 0])))
    assert (found.gm_bytes_read, found.least_gm_bytes) == (64 + 8 * 4, 64 + 5 * 4)


def test_a_tile_lives_from_the_first_statement_that_touches_it_to_the_last():
    found = profile(built(GATHER), (torch.zeros(4096), torch.zeros(8, dtype=torch.int64)))
    lives = {tile.name: (found.steps[tile.first_step].op, found.steps[tile.last_step].op) for tile in found.tiles}
    assert lives == {"i": ("load", "gather_gm"), "a": ("gather_gm", "gather_gm")}


def test_pipes_overlap_unless_a_sync_forbids_it():
    assert double(overlap=0).modelled_timeline_cycles == 10 * (LOAD + ADD + STORE)
    found = double(rows=60)
    assert found.modelled_timeline_cycles == LOAD + 60 * ADD + STORE
    assert (found.modelled_bottleneck, found.causes()) == ("V", [(("kernel.ir", ADD_LINE), ["add"], 1.0)])


def test_blocks_beyond_the_chips_cores_run_afterwards():
    one, crowded = double(), double(blocks=49)
    assert crowded.modelled_timeline_cycles == pytest.approx(2 * one.modelled_timeline_cycles + 3.8 * 1850, abs=1)
    assert (len(crowded.cores), crowded.balance) == (48, pytest.approx(49 / 96))


def test_all_cores_together_cannot_outrun_device_memory():
    found, least = double(blocks=48, rows=60), 2 * 48 * 60 * 1024 // (24 * 32)
    assert (found.modelled_bottleneck, found.modelled_memory_cycles) == ("GM", least)
    assert least < found.modelled_cycles - found.modelled_launch_cycles < 1.01 * least


def test_a_core_that_waits_for_another_starts_when_that_is_done():
    product = 6 + 4 * 8 * 2
    cycles = [profile(built(PRODUCT), (meets,)).modelled_timeline_cycles for meets in range(3)]
    assert cycles == [product, product + ADD, product + ADD]


def test_factors_of_a_width_that_no_timed_kernel_has_are_outside_the_checked_range():
    wide = PRODUCT.replace("f16", "f32")
    assert "products of 32-bit factors (matmul)" in profile(built(wide), (0,)).unchecked
    assert not any("factors" in phrase for phrase in profile(built(PRODUCT), (0,)).unchecked)


def launch_under_npu_profile(address, monkeypatch):
    monkeypatch.setenv("NPU_PROFILE_INBOX", address)
    return pipeline.build(ir.parse(DOUBLE, "kernel.ir"), built(DOUBLE).options).launch


def test_launches_are_told_apart_by_their_integers_of_any_type(monkeypatch):
    received = Launches()
    inbox = Inbox(received.receive)
    launch, x = launch_under_npu_profile(inbox.address, monkeypatch), torch.ones(4, 256)
    for rows in (np.int64(1), np.int64(2), 2, torch.tensor(2), torch.tensor(3)):
        launch(x, x.clone(), 1, rows, 256, 0, 1)
    assert inbox.close() == 0
    kernels = received.run().kernels()
    assert {found.gm_bytes_read: launches for _, found, launches in kernels} == {1024: 1, 2048: 3, 3072: 1}
    assert [label for label, _, _ in kernels] == ["double #2", "double #3", "double #1"]


def test_a_process_that_outlives_npu_profile_goes_on_launching(monkeypatch, capsys):
    inbox = Inbox(print)
    inbox.close()
    launch, x = launch_under_npu_profile(inbox.address, monkeypatch), torch.ones(1, 256)
    for _ in range(2):
        launch(x, x, 1, 1, 256, 0, 1)
    assert (x == 4).all()
    assert capsys.readouterr().err.count("The profile will lack launches") == 1


def told(found, wait):
    cause = found.steps[wait.cause_step]
    return wait.pipe, found.steps[wait.step].op, cause.op, cause.pipe


def test_each_wait_names_the_instruction_that_ends_it():
    found = double(rows=2, overlap=0)
    turn = [("V", "wait_flag", "load", "MTE2"), ("MTE3", "wait_flag", "add", "V"), ("S", "barrier", "store", "MTE3")]
    assert [told(found, wait) for wait in found.waits()] == 2 * turn
    ends = {(lane, step, start + length) for lane, step, start, length in found.events}
    assert all((wait.cause_lane, wait.cause_step, wait.start + wait.length) in ends for wait in found.waits())
    assert not list(profile(built(PRODUCT), (0,)).waits())


@pytest.mark.parametrize(("meets", "pipe", "statement"), [(1, "V", "wait_cross_core"), (2, "S", "sync_all")])
def test_a_wait_for_another_core_has_an_arrow_from_it_in_the_trace(meets, pipe, statement):
    found = profile(built(PRODUCT), (meets,))
    across = [wait for wait in found.waits() if wait.lane != wait.cause_lane]
    assert {(wait.lane, wait.cause_lane, *told(found, wait)) for wait in across} == {
        (lane, 0, pipe, statement, "matmul", "M") for lane in (1, 2)
    }
    events = json.loads(trace([found]))["traceEvents"]

    def enclosing(end):
        slices = (one for one in events if one["ph"] == "X" and one["tid"] == end["tid"])
        return [one["name"] for one in slices if one["ts"] <= end["ts"] < one["ts"] + one["dur"]]

    tails, heads = ({end["id"]: enclosing(end) for end in events if end["ph"] == phase} for phase in "sf")
    assert [(tails[key], heads[key]) for key in tails] == [(["matmul"], ["wait for M"])] * len(list(found.waits()))
