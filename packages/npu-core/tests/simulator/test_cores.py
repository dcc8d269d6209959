"""Scalar code, and cores that wait for each other."""

import pytest
import torch

from npu_core import pipeline
from npu_core.errors import AICError


def test_scalar_code_computes_as_python_does(parse):
    launch = pipeline.build(
        parse("""
        @placed(version=1)
        def scalars(y: pointer(i64), a: i64, b: i64, core: f32):
            Y = tensor(y, i64, [6], [1])
            for int in range(a, b, select(a < b, 2, -3)):
                if int % 5 == 0:
                    continue
                total = total + int
            setval(Y[0].window(1), total)
            setval(Y[1].window(1), a // b)
            setval(Y[2].window(1), a % b)
            setval(Y[3].window(1), cast(core * 2.5, i64))
            setval(Y[4].window(1), cast(cast(a * 40, i8), i64))
            setval(Y[5].window(1), shl(1, 40) + abs(a))
        """)
    ).launch
    for a, b in [(7, -4), (-7, 4), (-20, -3), (9, 2)]:
        y = torch.empty(6, dtype=torch.int64)
        launch(y, a, b, float(a))
        total = sum(i for i in range(a, b, 2 if a < b else -3) if i % 5)
        assert y.tolist() == [total, a // b, a % b, int(a * 2.5), (a * 40 + 128) % 256 - 128, 2**40 + abs(a)]


RELAY = """
@placed(version=1)
def relay(y: pointer(i64), blocks: i64, rounds: i64):
    Y = tensor(y, i64, [blocks, 3], [3, 1])
    with host:
        block_dim = blocks
    with cube:
        for i in range(0, 3):
            wait_cross_core(0, pipe='S')
            left = run.getval(Y[block_idx, 1].window(1, 1))
            right = run.getval(Y[block_idx, 2].window(1, 1))
            setval(Y[block_idx, 0].window(1, 1), left + right)
            set_cross_core(1, pipe='S')
    with vector:
        for j in range(0, rounds):
            setval(Y[block_idx, 1 + subblock_idx].window(1, 1), total + subblock_idx + block_idx)
            set_cross_core(0, pipe='S')
            wait_cross_core(1, pipe='S')
            total = run.getval(Y[block_idx, 0].window(1, 1))
"""


@pytest.mark.parametrize("blocks", [1, 32, 100])
def test_cube_and_vector_cores_take_turns_through_events(parse, blocks):
    y = torch.zeros(blocks, 3, dtype=torch.int64)
    pipeline.build(parse(RELAY)).launch(y, blocks, 3)
    assert torch.equal(y[:, 0], 7 * (2 * torch.arange(blocks) + 1))


def test_a_deadlock_says_who_waits_for_whom(parse):
    with pytest.raises(AICError, match=r"cube core 0, pipe S: waits for event 0 from vector core 0 and vector core 1"):
        pipeline.build(parse(RELAY)).launch(torch.zeros(1, 3, dtype=torch.int64), 1, 2)


def test_a_core_that_spins_on_gm_lets_the_others_run(parse, monkeypatch):
    monkeypatch.setenv("NPU_THREADS", "1")
    y = torch.zeros(1, dtype=torch.int64)
    pipeline.build(
        parse("""
        @placed(version=1)
        def queue(y: pointer(i64)):
            Y = tensor(y, i64, [1], [1])
            with host:
                block_dim = 8
            turn = -1
            while turn != 7 - block_idx:
                turn = run.getval(Y)
            setval(Y, turn + 1)
        """)
    ).launch(y)
    assert y.item() == 8


def test_atomic_adds_of_all_cores_arrive(parse):
    y = torch.zeros(1001, dtype=torch.int32)
    pipeline.build(
        parse("""
        @logical(version=1)
        def count(y: pointer(i32)):
            Y = tensor(y, i32, [1001], [1])
            with host:
                block_dim = 500
            for c in parallel((1001, 1001)):
                Y[c] += cast(c, i32)
        """)
    ).launch(y)
    assert torch.equal(y, 500 * torch.arange(1001, dtype=torch.int32))
