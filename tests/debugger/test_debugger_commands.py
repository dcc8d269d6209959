"""The debugger from the command line, and under pytest."""

import subprocess
import sys
from pathlib import Path

import pytest
import torch
import typer

from npu_core import ir, pipeline
from npu_core.errors import AICError
from npu_debug.debugger.command import run_options
from npu_debug.replay.command import replay

OVERRUN = """\
@logical(version=1)
def overrun(x: pointer(f32), n: i64):
    X = tensor(x, f32, [n], [1])
    first = buffer(ub, f32, [8])
    second = buffer(ub, f32, [8])
    third = buffer(ub, f32, [8])
    for start in range(0, 16, 8):
        load(first[0].window(8), X[start].window(8))
        add(second[0].window(8), first[0].window(8), 1.0)
        add(third[0].window(8), second[0].window(8), 1.0)
        store(X[start * 2].window(8), third[0].window(8))
"""
STOPPING_TEST = """
import pypto_pro.language as pl
import torch

@pl.jit()
def count(out: pl.Tensor[[1], pl.DT_INT32], n: pl.DT_INT32):
    with pl.section_vector():
        twice = n + n
        breakpoint()
        out[0] = twice

def test_first():
    count(out := torch.zeros(1, dtype=torch.int32).npu(), 21)
    print("captured again")
    assert out.item() == 42

def test_second():
    test_first()

def test_third():
    raise AssertionError
"""


def test_a_replay_stops_at_the_fault_with_the_dumps_source_and_the_tiles_own_values(type_in, monkeypatch, capsys):
    Path("overrun.ir").write_text(OVERRUN)
    monkeypatch.setenv("ASCEND_WORK_PATH", "wk")
    with pytest.raises(AICError):
        pipeline.build(ir.parse(OVERRUN, str(Path("overrun.ir").resolve()))).launch(torch.arange(16.0), 16)
    Path("overrun.ir").unlink()
    seen = type_in("seen.extend((start, n, first, second, third, x.clone()))", "list", "quit")
    with pytest.raises(typer.Exit) as exit:
        replay(Path("wk"), pdb=True)
    assert exit.value.exit_code == 1
    start, n, *tiles, x = seen
    assert (start, n) == (8, 16)
    assert all(torch.equal(tile, torch.arange(8.0, 16.0)[None] + step) for step, tile in enumerate(tiles))
    assert torch.equal(x[:8], torch.arange(8.0) + 2)
    printed = capsys.readouterr().out
    assert "GM_OUT_OF_BOUNDS" in printed
    assert "11  ->\t        store(X[start * 2]" in printed


@pytest.mark.parametrize(
    ("given", "words"),
    [
        ("k.py", "not FILE:LINE"),
        ("gone.py:1", "cannot be read"),
        ("k.py:9", "only 2 lines"),
        ("k.py:1", "blank or a comment"),
        ("k.py:2,core=3", "no Python expression"),
    ],
)
def test_a_line_that_cannot_be_stopped_at_is_refused_before_the_script_starts(given, words):
    Path("k.py").write_text("# One\npass\n")
    with pytest.raises(typer.BadParameter, match=words):
        run_options([given])


@pytest.mark.slow
def test_under_pytest_a_breakpoint_gets_the_terminal_and_quit_ends_the_run():
    Path("test_stopping.py").write_text(STOPPING_TEST)
    command = [sys.executable, "-m", "pytest", "--npu-sim", "-q", "test_stopping.py"]
    typed = "p ('twice', twice)\nwhere\ncontinue\nquit\n"
    done = subprocess.run(command, input=typed, capture_output=True, text=True, timeout=300, check=False)
    assert "('twice', 42)" in done.stdout, done.stdout
    assert "test_first()" in done.stdout
    assert "captured again" not in done.stdout
    assert ("1 passed" in done.stdout, "Quitting debugger" in done.stdout, done.returncode) == (True, True, 2)
