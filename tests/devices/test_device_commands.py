"""`npu compile` and `npu doctor`."""

import json
import re
import subprocess
import sys

import pytest

from npu_core.base.torch_versions import torch_npu_series

SCRIPT = """\
import sys

import torch

from npu_core import ir, pipeline

TEXT = '''@logical(version=1)
def {}(x: pointer(f32)):
    X = tensor(x, f32, [64], [1])
    for i in parallel((64, 64)):
        X[i] = {}(X[i])
'''
NINE_FLAGS = "".join(f"    {verb}_flag({i}, src='V', dst='S')\\n" for verb in ("set", "wait") for i in range(9))
for op in sys.argv[1:]:
    x = torch.zeros(64)
    text = TEXT.format("flag", "abs") + NINE_FLAGS if op == "flag" else TEXT.format("twice", op)
    pipeline.build(ir.parse(text, "kernel.txt")).launch(x)
    print(op, "gives", x[0].item())
"""


def npu(folder, *arguments, code=0):
    done = subprocess.run([sys.executable, "-m", "npu_core", *arguments], cwd=folder, capture_output=True, text=True)
    assert done.returncode == code, done.stdout + done.stderr
    return done.stdout + done.stderr


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.delenv("ASCEND_HOME_PATH", raising=False)
    (tmp_path / "script.py").write_text(SCRIPT)
    return tmp_path


def results(folder):
    return {
        entry["folder"]: entry["result"] for entry in json.loads((folder / "out/kernels.json").read_text())["kernels"]
    }


@pytest.mark.slow
def test_compile_writes_each_kernel_names_what_it_cannot_and_replaces_only_its_own_files(folder):
    said = npu(folder, "compile", "--target", "ascend", "-o", "out", "script.py", "exp", "flag", "log", "exp", code=1)
    assert results(folder) == {"twice": "written", "flag": "failed", "twice-2": "written"}
    assert re.search(r"error\[NO_SPELLING\]: .* cannot write `set_flag`.*\n.*kernel.txt:14", said)
    assert "exp gives 1.0" in said
    assert "TLOG" in (folder / "out/twice-2/kernel.cpp").read_text()
    assert {"kernel.ir", "call_kernel.cpp", "npu_kernel.h"} <= {path.name for path in (folder / "out/twice").iterdir()}

    (folder / "out/flag/notes.txt").write_text("mine")
    said = npu(folder, "compile", "--target", "npuir", "--check", "-o", "out", "script.py", "exp", code=1)
    assert results(folder) == {"twice": "not checked"}
    assert "error[NOT_CHECKED]" in said
    left = {str(path.relative_to(folder / "out")) for path in (folder / "out").rglob("*.*")}
    assert left == {"kernels.json", "flag/notes.txt", "twice/kernel.ir", "twice/kernel.mlir"}


@pytest.mark.slow
def test_compile_checks_with_bisheng_for_the_chip_that_is_here(machine, folder):
    machine.python(
        "-m", "npu_core", "compile", "--target", "ascend", "--check", "-o", "out", "script.py", "exp", cwd=folder
    )
    [entry] = json.loads((folder / "out/kernels.json").read_text())["kernels"]
    assert (entry["chip"], entry["result"], "kernel.so" in entry["files"]) == ("Ascend910B3", "accepted", True)


def test_compile_fails_where_it_has_nothing_to_show(folder):
    (folder / "idle.py").write_text("import sys; sys.exit(int(sys.argv[1]))")
    assert "NO_KERNELS" in npu(folder, "compile", "--target", "npuir", "-o", "out", "idle.py", "0", code=1)
    assert "exit code 3" in npu(folder, "compile", "--target", "npuir", "-o", "out", "idle.py", "3", code=1)
    assert "name one of: " in npu(folder, "compile", "--target", "cuda", "-o", "out", "idle.py", code=1)


def rows(report):
    """The result and the details of each check."""
    found = re.findall(r"^(\S.*?)  +(ok|note|error)  +(.*(?:\n .*)*)", report, re.MULTILINE)
    return {name: (result, " ".join(details.split())) for name, result, details in found}


def test_doctor_passes_a_machine_with_a_chip(machine):
    found = rows(machine.python("-m", "npu_core", "doctor"))
    assert {result for result, _ in found.values()} == {"ok"}
    starts = {
        "Target": "ascend",
        "CANN": "9.0.0",
        "bisheng": "bisheng double",
        "torch_npu": torch_npu_series(),
        "NPU": "Ascend910B3",
    }
    assert all(found[name][1].startswith(start) for name, start in starts.items()), found


def test_doctor_says_what_a_chip_would_need_and_fails_only_if_one_is_asked_for(folder, monkeypatch):
    remedies = {"CANN": "set_env.sh", "bisheng": "set_env.sh", "torch_npu": "pip install", "NPU": "driver"}
    for target, code, result in [("sim", 0, "note"), ("ascend", 1, "error")]:
        monkeypatch.setenv("NPU_TARGET", target)
        found = rows(npu(folder, "doctor", code=code))
        assert all(found[name][0] == result and remedy in found[name][1] for name, remedy in remedies.items()), found


def test_doctor_names_each_mismatch_and_the_vendors_own_modules(machine, tmp_path):
    texts = {
        "cann/version.info": "Version=8.2.RC1",
        "site/torch_npu-2.7.1.dist-info/METADATA": "Name: torch_npu\nVersion: 2.7.1",
        "site/pypto-0.2.dist-info/METADATA": "Name: pypto\nVersion: 0.2",
        "site/pypto-0.2.dist-info/top_level.txt": "pypto\npypto_pro",
        "site/inductor_npu_ext/__init__.py": "",
    }
    for name, text in texts.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    variables = {"ASCEND_HOME_PATH": str(tmp_path / "cann"), "PYTHONPATH": str(tmp_path / "site"), "NPU_SOC": "950"}
    found = rows(machine.python("-m", "npu_core", "doctor", code=1, **variables))
    faults = {
        "CANN": "8.2.RC1, which is too old",
        "bisheng": "neither in",
        "torch_npu": f"2.7.1, but must match torch {torch_npu_series()}",
        "NPU": "has the Ascend910B3, but NPU_SOC is 950",
        "Module names": r"installed by pypto .*inductor_npu_ext/__init__.py .*pip uninstall pypto.* off PYTHONPATH",
    }
    assert all(found[name][0] == "error" and re.search(words, found[name][1]) for name, words in faults.items()), found
