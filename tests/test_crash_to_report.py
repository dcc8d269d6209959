"""From a PyPTO script that crashes to a report, in a new process and another folder."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
SCRIPT = """\
import os

import torch

import pypto_pro.language as pl

Matrix = pl.Tensor[[pl.DYNAMIC, 64], pl.DT_FP32]


def fetch(tile, x, block):
    pl.load(tile, x, [block * 8, 0])  # 越界


@pl.jit()
def overrun(x: Matrix, out: Matrix):
    tiles = pl.make_tile_group(type=pl.TileType(shape=[8, 64], dtype=pl.DT_FP32), addrs=0, mutex_ids=[0])
    with pl.section_vector():
        tile = tiles.next()
        fetch(tile, x, pl.get_block_idx() + 1)
        pl.store(out, tile, [pl.get_block_idx() * 8, 0])


@pl.jit()
def deadlock(x: Matrix, out: Matrix):
    with pl.section_cube():
        pl.system.set_cross_core(pipe=pl.PipeType.FIX, event_id=0)
    with pl.section_vector():
        pl.system.wait_cross_core(pipe=pl.PipeType.V, event_id=1)


for kernel in (overrun, deadlock):
    os.environ["ASCEND_WORK_PATH"] = kernel.__name__
    x = torch.ones(32, 64, device="npu:1")
    try:
        kernel[None, 4](x, torch.empty_like(x))
    except RuntimeError as error:
        print(error)
"""


def python(*arguments, cwd, code, **variables):
    result = subprocess.run(
        [sys.executable, *arguments], cwd=cwd, env=os.environ | variables, capture_output=True, text=True, check=False
    )
    assert result.returncode == code, result.stdout + result.stderr
    return result


def place(words):
    return f"kernels.py:{SCRIPT[: SCRIPT.index(words)].count(chr(10)) + 1}"


def read(path):
    """A report, with file names in place of paths and each run of blanks as one."""
    return re.sub(r"/\S*/", "", re.sub(" +", " ", path.read_text(encoding="utf-8")))


@pytest.fixture(scope="module")
def elsewhere(tmp_path_factory):
    """A folder to which both dumps were moved. The script is gone."""
    home, elsewhere = tmp_path_factory.mktemp("home"), tmp_path_factory.mktemp("elsewhere")
    (home / "kernels.py").write_text(SCRIPT, encoding="utf-8")
    python("kernels.py", cwd=home, code=0)
    (home / "kernels.py").unlink()
    for name in ("overrun", "deadlock"):
        (home / name / "extra-info/data-dump").rename(elsewhere / name)
    (elsewhere / "torch.py").write_text("raise SystemExit('not the real torch')")
    return elsewhere


@pytest.mark.slow
def test_an_overrun_inside_a_helper_is_traced_to_its_line(elsewhere):
    tool = ROOT / "tools/scripts/debug_aicore_error_pro_repro.py"
    cache = str(elsewhere / "empty-cache")
    python(tool, "-p", "overrun/1", "-out", "out", cwd=elsewhere, code=1, TORCHINDUCTOR_NPU_EXT_CACHE_DIR=cache)
    report = read(elsewhere / "out/reproduction_report.txt")
    assert report.startswith("Result: reproduced: GM_OUT_OF_BOUNDS\nKernel: overrun\nblock_dim: 4\nDevice: 1 (")
    assert "Core: vector core 3" in report
    assert re.search(r"Error PC: 0x[0-9a-f]+\nSymbol: .*::entry\(", report)
    assert f"Source line: {place('pl.load')}\n" in report
    assert f"#0 {place('pl.load')} in fetch\n #1 {place('fetch(tile, x, pl')} in overrun\n" in report
    assert re.search(r"> \d+ \| pl.load.*# 越界", report)
    assert not (elsewhere / "out/reproduction_report--singlecommit.txt").exists()


@pytest.mark.slow
def test_a_deadlock_is_traced_to_its_wait(elsewhere):
    python("-P", "-m", "npu_core", "replay", "-p", "deadlock/1", cwd=elsewhere, code=1)
    reports = elsewhere / "deadlock/1/aicore_error_debug"
    report = read(reports / "reproduction_report.txt")
    assert report.startswith("Result: reproduced: DEADLOCK")
    assert f"Source line: {place('pl.system.wait')}\n" in report
    singlecommit = read(reports / "reproduction_report--singlecommit.txt")
    assert singlecommit.startswith("Verdict: not timing")
    assert "vector core 7 waits for event 1 from cube core 3" in singlecommit


def test_a_dump_that_is_cut_off_gets_a_message_and_no_traceback(elsewhere, tmp_path):
    for path in (elsewhere / "overrun/1").glob("*.*"):
        (tmp_path / path.name).write_bytes(path.read_bytes()[: 1000 if path.suffix == ".safetensors" else None])
    said = python("-m", "npu_core", "replay", "-p", ".", cwd=tmp_path, code=1).stderr
    assert said.startswith("error[DUMP_DAMAGED]")
    assert "overrun_tensors.safetensors is cut off" in said
