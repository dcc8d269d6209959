"""Replays of a kernel that faults."""

import runpy
import sys

import pytest
import torch

from npu_core import dumps, ir, pipeline
from npu_core.errors import AICError
from npu_debug.replay import symbols
from npu_debug.replay.script import write_script

# It spoils the index that it reads, so only the tensors from before the launch bring the fault back.
LOOKUP = """
@placed(version=1)
def lookup(indices: pointer(i64), table: pointer(f32), blocks: i64):
    I = tensor(indices, i64, [blocks], [1])
    T = tensor(table, f32, [8], [1])
    with host:
        block_dim = blocks
    at = run.getval(I[block_idx].window(1))
    setval(I[block_idx].window(1), 0)
    setval(T[at].window(1), 1.0)
"""


@pytest.fixture
def error(desk):
    return desk.crash(LOOKUP, torch.tensor([0, 1, 99]), torch.zeros(8), 3)


def test_the_report_has_the_core_the_pc_its_symbol_and_the_source(desk, error):
    desk.reports = desk.home / "报告 1"
    desk.reports.mkdir()
    (desk.reports / "reproduction_report--singlecommit.txt").write_text("of another dump")
    printed = desk.replay("-d", 5, "-out", desk.reports, "-t", 30).stdout
    report = desk.report()
    for line in (
        "Result: reproduced: GM_OUT_OF_BOUNDS",
        "block_dim: 3",
        "Device: 5 (",
        "Time limit: 30 s",
        "Core: vector core 2",
        f"Error PC: {error.pc:#x}",
        f"Symbol: {symbols.symbol_at(error.artifact.library, error.pc)}",
        f"Source line: {desk.place('setval(T')}",
        " 9 | setval(I[block_idx].window(1), 0)\n> 10 | setval(T[at].window(1), 1.0)",
    ):
        assert line in report
    assert (desk.reports / "reproduction_report.txt").read_text() in printed
    assert sorted(path.name for path in desk.reports.iterdir()) == ["reproduction_report.txt", "test_single_op.py"]


@pytest.mark.slow
def test_without_launch_arguments_one_block_runs(desk, error):
    (desk.device / "lookup_launch_args.json").unlink()
    assert "uses block_dim 1" in desk.replay(code=0).stderr
    report = desk.report()
    assert "Result: not reproduced" in report
    assert "block_dim: 1" in report
    assert "Warning: lookup_launch_args.json is missing" in report
    recorded = report.partition("The fault that the dump records:")[2]
    assert f"Error PC: {error.pc:#x}\nSymbol: (anonymous namespace)::entry" in recorded


def test_a_child_that_dies_is_reported_and_its_script_still_works_after_a_move(desk, error, monkeypatch):
    dying = desk.home / "python"
    dying.write_text("#!/bin/sh\necho last words\nkill -KILL $$\n")
    dying.chmod(0o755)
    monkeypatch.setattr(sys, "executable", str(dying))
    desk.replay()
    assert "Result: failed" in desk.report()
    assert "The child process was killed (Killed)" in desk.report()
    assert "last words" in desk.report()

    moved = desk.device.rename(desk.home / "moved")
    monkeypatch.setenv("ASCEND_WORK_PATH", str(desk.home / "again"))
    for variable in ("NPU_THREADS", "NPU_KERNEL_TIMEOUT"):
        monkeypatch.setenv(variable, "2")
    with pytest.raises(SystemExit, match=r"10 \| +setval\(T\[at\]"):
        runpy.run_path(str(moved / "aicore_error_debug/test_single_op.py"), run_name="__main__")
    assert not (desk.home / "again").exists()


def test_a_script_that_the_user_changed_is_kept_and_any_other_is_replaced(desk, error, capsys):
    dump, script = dumps.read(desk.device), desk.home / "test_single_op.py"
    for device in (0, 1):
        write_script(dump, device, desk.home, 5)
    assert list(desk.home.glob("*.py")) == [script]
    for blocks in (1, 2):
        script.write_text(mine := script.read_text().replace("3,  # blocks", f"{blocks},  # blocks"))
        write_script(dump, 0, desk.home, 5)
        assert (desk.home / f"edited_single_op_{blocks}.py").read_text() == mine != script.read_text()
        assert f"edited_single_op_{blocks}.py" in capsys.readouterr().err


def test_a_damaged_dump_is_not_run(desk, error):
    kernel = desk.device / "kernel.ir"
    kernel.write_text(kernel.read_text().replace("[8]", "[9]"))
    with pytest.raises(dumps.DumpError, match=r"kernel\.ir was edited"):
        desk.replay()
    assert not desk.reports.exists()


def test_an_output_folder_that_cannot_be_made_is_an_error(desk, error):
    with pytest.raises(dumps.DumpError, match="name another folder with -out"):
        desk.replay("-out", desk.device / "kernel.ir")


@pytest.mark.parametrize("options", [("-t", "0"), ("-t", "nan"), ("-t", "soon"), ("-d", "-1")])
def test_a_bad_option_is_wrong_usage(desk, options):
    assert options[0] in desk.replay(*options, code=2).output


def test_the_pc_of_a_kernels_last_statement_leads_to_its_generated_line(monkeypatch):
    kernel = ir.parse("@placed(version=1)\ndef k():\n    barrier(pipe='V')\n    wait_cross_core(3, pipe='V')")
    with pytest.raises(AICError) as caught:
        pipeline.build(kernel, pipeline.Options(debug_info=True)).launch()
    library, pc = caught.value.artifact.library, caught.value.pc
    assert symbols.symbol_at(library, pc).startswith("(anonymous namespace)::entry(npu::Core&, void const*)+0x")
    assert symbols.symbol_at(library, 1 << 30) is None
    assert symbols.symbol_at(library.with_name("kernel.cpp"), pc) is None
    assert "core.wait_cross_core(" in symbols.generated_line(library, pc)
    monkeypatch.setenv("PATH", "")
    assert "addr2line (binutils) is not installed" in symbols.generated_line(library, pc)
