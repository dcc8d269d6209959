"""`npu profile` on a script that uses two front ends."""

import json
import subprocess
import sys
from itertools import groupby, pairwise
from pathlib import Path
from xml.etree import ElementTree

import pytest

SOFTMAX = Path(__file__).parents[1] / "examples" / "pypto" / "softmax.py"
SCRIPT = f"""\
import runpy, sys, torch, inductor_npu_ext
assert sys.argv[1:] == ["--top", "mine"]
scale = torch.compile(lambda x, y: x * y)
for _ in range(3):
    scale(torch.ones(512, 512).npu(), torch.ones(512, 512).npu())
runpy.run_path({str(SOFTMAX)!r})["main"]()
sys.exit(7)
"""


def npu_profile(folder, script, *arguments):
    (folder / "my 脚本.py").write_text(script)
    command = [sys.executable, "-m", "npu_core", "profile", "my 脚本.py", *arguments]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True)


@pytest.mark.slow
def test_it_prints_a_table_and_writes_a_trace_and_a_memory_map(tmp_path):
    result = npu_profile(tmp_path, SCRIPT, "--top", "mine")
    assert result.returncode == 7, result.stderr
    assert "Times are modelled, not measured" in result.stdout and "my 脚本.py:3  (load, store)" in result.stdout

    report = json.loads((tmp_path / "npu_profile" / "profile.json").read_text())
    found = [(k["kernel"][:13], k["launches"], k["least_gm_bytes"], len(k["cores"])) for k in report["kernels"]]
    assert sorted(found) == [("autofused_mul", 3, 3 << 20, 64), ("softmax_kerne", 1, 2 * 1001 * 333 * 4, 8)]

    events = json.loads((tmp_path / "npu_profile" / "trace.json").read_text())["traceEvents"]
    slices = sorted((event["tid"], event["ts"], event["dur"]) for event in events if event["ph"] == "X")
    waits = sum(event["ph"] == "X" and event.get("cat") == "wait" for event in events)
    assert len(slices) - waits == sum(step["count"] for kernel in report["kernels"] for step in kernel["steps"])
    for _, track in groupby(slices, key=lambda one: one[0]):
        assert all(round(start + length, 3) <= after for (_, start, length), (_, after, _) in pairwise(track))

    titles = [
        title.text for title in ElementTree.parse(tmp_path / "npu_profile" / "memory.svg").iterfind(".//{*}title")
    ]
    assert any(title.startswith("column: bytes 163840 to 163872 of UB") for title in titles)


def test_a_script_without_kernels_is_an_error(tmp_path):
    result = npu_profile(tmp_path, "")
    assert result.returncode == 1 and "error[NO_KERNELS]" in result.stderr
