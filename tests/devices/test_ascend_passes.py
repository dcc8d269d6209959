"""What the passes of the target `ascend` add is in the IR, so the simulator runs it and the sanitizer checks it."""

import json
from dataclasses import replace

import pytest
import torch

from npu_core import ir, pipeline
from npu_core.chips import find_chip

# UB is full, so the transposition borrows from `dead`, which the vector pipe may still be reading.
KERNEL = """
@placed(version=1)
def k(x: pointer(f32), y: pointer(f32)):
    X = tensor(x, f32, [64, 64], [64, 1])
    Y = tensor(y, f32, [64, 64], [64, 1])
    a = tile(ub, f32, [64, 64], ND)
    dead = tile(ub, f32, [640, 64], ND)
    load(a.at(0), X[0, 0].window(64, 64))
    set_flag(0, src='MTE2', dst='V')
    wait_flag(0, src='MTE2', dst='V')
    fill(dead.at(32768), 1.0)
    transpose(a.at(16384), a.at(0))
    set_flag(0, src='V', dst='MTE3')
    wait_flag(0, src='V', dst='MTE3')
    store(Y[0, 0].window(64, 64), a.at(16384))
"""
CHIP = find_chip("Ascend910B")


def lowered(text=KERNEL):
    return pipeline.lower(ir.parse(text), pipeline.Options(CHIP, "ascend"))


@pytest.fixture
def findings_of(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("NPU_SANITIZE", "1")
    monkeypatch.setenv("NPU_FINDINGS", str(found := tmp_path / "findings.json"))

    def run(kernel):
        x, y = torch.randn(64, 64), torch.zeros(64, 64)
        pipeline.build(kernel, pipeline.Options(CHIP, "sim")).launch(x, y)
        return {finding["kind"] for finding in json.loads(found.read_text())}, torch.equal(y, x.T)

    return run


def test_the_lent_scratch_is_clean_and_its_text_parses_back(findings_of):
    kernel = lowered()
    assert "borrow_scratch" in ir.to_text(kernel)
    assert findings_of(ir.parse(ir.to_text(kernel))) == (set(), True)


def test_scratch_without_its_flag_is_a_race(findings_of):
    kernel = lowered()
    body = tuple(call for call in kernel.body if ("dst", "S") not in call.attributes)
    assert "PIPE_RACE" in findings_of(replace(kernel, body=body))[0]


def test_scratch_on_a_live_tile_is_found(findings_of):
    def misplaced(node):
        return replace(node, address=ir.ZERO) if isinstance(node, ir.Tile) and node.name == "tmp" else node

    kinds, is_right = findings_of(ir.rewrite(lowered(), misplaced))
    assert "UNINITIALIZED_READ" in kinds and not is_right


def test_the_flag_around_scratch_is_none_of_the_kernels_own():
    own = KERNEL.replace("    transpose(", "    set_flag(0, src='V', dst='S')\n    transpose(")
    sets = [call for call in lowered(own).body if call.op == "set_flag" and ("dst", "S") in call.attributes]
    assert [ir.static(call.operands[0]) for call in sets] == [0, 1]


PACKED = """
@placed(version=1)
def k(x: pointer(f32), y: pointer(f32), n: i64):
    X = tensor(x, f32, [64, 64], [64, 1])
    Y = tensor(y, f32, [64, 64], [64, 1])
    a = tile(ub, f32, [64, 64], ND)
    packed = tile(ub, f32, [64, 64], NZ)
    load(a.at(0), X[0, 0].window(64, 64))
    fill(a.at(16384), 0.0)
    barrier(pipe='ALL')
    move(packed.at(16384, n, 60, pitch=n), a.at(0))
    barrier(pipe='ALL')
    store(Y[0, 0].window(64, 64), a.at(16384))
"""


def test_a_move_with_a_pitch_of_run_time_is_split_into_one_that_leaves_the_same_bytes():
    split, x = lowered(PACKED), torch.randn(64, 64)
    assert "npu::regroup" in pipeline.generate(split, pipeline.Options(CHIP, "ascend")).files["kernel.cpp"]
    results = torch.zeros(2, 64, 64)
    for kernel, y in zip((ir.parse(PACKED), split), results, strict=True):
        pipeline.build(kernel, pipeline.Options(CHIP, "sim")).launch(x, y, 48)
    assert torch.equal(*results) and results[0].count_nonzero() == 48 * 60
