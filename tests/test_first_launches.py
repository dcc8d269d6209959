"""With no option, a hand-written kernel's first launch with each set of sizes runs under the sanitizer."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from npu_core import ir, pipeline, plugins, sanitizing
from npu_core.errors import AICError
from npu_core.hookspecs import hookimpl
from npu_debug.sanitizer import first_launches

RACE = Path(__file__).parents[1] / "examples" / "race.py"
COPY = """
@placed(version=1)
def copy(x: pointer(f32), y: pointer(f32), rows: i64, blocks: i64, racy_row: i64):
    X = tensor(x, f32, [rows, 8], [8, 1])
    Y = tensor(y, f32, [rows, 8], [8, 1])
    t = tile(ub, f32, [1, 8], ND)
    with host:
        block_dim = blocks
    for row in range(block_idx, rows, block_num):
        load(t.at(0), X[row, 0].window(1, 8))
        if row != racy_row:
            barrier(pipe="ALL")
        store(Y[row, 0].window(1, 8), t.at(0))
        barrier(pipe="ALL")
"""


class Generated:
    def __init__(self):
        self.modes = []

    @hookimpl
    def npu_codegen(self, kernel, options):
        self.modes.append(options.mode)


@pytest.fixture
def errors(monkeypatch, tmp_path):
    """Takes out the kinds of the errors that would fail the process."""
    monkeypatch.delenv("NPU_CHECK")
    monkeypatch.chdir(tmp_path)

    def take():
        kinds = [error.kind for error in sanitizing.pending_errors]
        sanitizing.pending_errors.clear()
        return kinds

    yield take
    assert take() == [] and not list(tmp_path.glob("*report*"))


def copy(kernel, rows, blocks=1, racy_row=-1):
    x, y = torch.randn(rows, 8), torch.zeros(rows, 8)
    kernel.launch(x, y, rows, blocks, racy_row)
    assert torch.equal(x, y)


def test_each_new_shape_and_block_dim_is_checked_and_other_scalars_are_not(errors, capfd):
    kernel = pipeline.build(ir.parse(COPY, "copy.ir"))
    copy(kernel, 4)
    copy(kernel, 4, racy_row=1)
    assert errors() == []
    copy(kernel, 5, racy_row=1)
    assert errors() == ["PIPE_RACE"] and "copy.ir:13" in capfd.readouterr().err
    copy(kernel, 4, blocks=2, racy_row=1)
    assert errors() == ["PIPE_RACE"]
    copy(kernel, 5, racy_row=1)
    assert errors() == ["PIPE_RACE"], "a later launch with those sizes may belong to another test"
    assert "PIPE_RACE" not in capfd.readouterr().err


def test_a_launch_in_place_is_checked_though_its_sizes_were(errors):
    kernel, x = pipeline.build(ir.parse(COPY, "copy.ir")), torch.randn(5, 8)
    copy(kernel, 4, blocks=2)
    kernel.launch(x[:4], x[1:], 4, 2, -1)
    assert "CORE_RACE" in errors()


def test_the_fast_build_waits_for_the_second_launch(errors):
    with plugins.registered(generated := Generated()):
        kernel = pipeline.build(ir.parse(COPY, "copy.ir"))
        copy(kernel, 4)
        assert generated.modes == ["step"]
        for _ in range(3):
            copy(kernel, 4)
    assert generated.modes == ["step", "fast"]


def test_one_line_says_that_further_sizes_are_not_checked(errors, capfd):
    kernel = pipeline.build(ir.parse(COPY, "copy.ir"))
    for rows in range(1, 9):
        copy(kernel, rows)
    assert "not checked" not in capfd.readouterr().err
    for rows in (9, 10):
        copy(kernel, rows, racy_row=0)
    assert capfd.readouterr().err.count("not checked for sizes beyond its first 8 sets") == 1


def test_a_long_launch_is_checked_in_part_and_says_so(errors, capfd, monkeypatch):
    monkeypatch.setattr(first_launches, "MOST_WORK", 100)
    kernel = pipeline.build(ir.parse(COPY, "copy.ir"))
    copy(kernel, 1000, racy_row=999)
    assert errors() == [] and capfd.readouterr().err.count("in the later part of a long launch") == 1
    copy(kernel, 1001, racy_row=3)
    assert errors() == ["PIPE_RACE"]


def test_a_fault_that_the_script_catches_does_not_fail_it(errors):
    with pytest.raises(AICError, match="GM_OUT_OF_BOUNDS"):
        pipeline.build(ir.parse(COPY, "copy.ir")).launch(torch.zeros(8), torch.zeros(8), 1 << 20, 1, -1)


def test_generated_kernels_are_left_alone(errors):
    options = pipeline.Options(extras={"generated": "1"})
    assert pipeline.build(ir.parse(COPY, "copy.ir"), options).artifact.options.mode == "fast"


def run(*command, cwd):
    environment = {name: value for name, value in os.environ.items() if name != "NPU_CHECK"}
    done = subprocess.run([sys.executable, *command], cwd=cwd, env=environment, capture_output=True, text=True)
    return done.returncode, "PIPE_RACE" in done.stderr, done.stdout


@pytest.mark.slow
def test_an_error_ends_its_own_process_with_1_after_the_script_has_gone_on(tmp_path):
    (tmp_path / "race.py").write_text(f"import torch_npu\n{RACE.read_text()}print('went on')")
    (tmp_path / "alone.py").write_text("import os; del os.environ['NPU_CHECK_INBOX']; import race")
    assert run("-m", "npu_core", "run", "alone.py", cwd=tmp_path) == (1, True, "went on\n")
    assert run("-m", "npu_core", "run", "--no-check", "race.py", cwd=tmp_path) == (0, False, "went on\n")


@pytest.mark.slow
def test_an_error_in_a_forked_worker_fails_the_run(tmp_path):
    work = f"multiprocessing.Process(target=runpy.run_path, args=({str(RACE)!r},))"
    (tmp_path / "parent.py").write_text(
        f"import multiprocessing, runpy\nworker = {work}\nworker.start()\nworker.join()"
    )
    assert run("-m", "npu_core", "run", "parent.py", cwd=tmp_path) == (1, True, "")


@pytest.mark.parametrize(
    ("lines", "kinds", "said"),
    [
        (
            [f"{op}_flag({i}, src='V', dst='S')" for op in ("set", "wait") for i in range(9)],
            ["NO_SPELLING"],
            "error[NO_SPELLING]",
        ),
        (["with cube:", "    dump_data(held.at(0), format='')"], [], "warning[NO_SPELLING]"),
    ],
)
def test_what_cannot_be_written_for_a_chip_is_found_on_the_simulator(errors, capfd, lines, kinds, said):
    text = "@placed(version=1)\ndef k():\n    held = tile(l1, f16, [16, 16], NZ)\n    " + "\n    ".join(lines)
    pipeline.build(ir.parse(text, "kernel.txt")).launch()
    assert errors() == kinds
    assert said in capfd.readouterr().err
