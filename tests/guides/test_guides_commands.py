"""Every command in the guides runs as it is typed, except the few that cannot run here."""

import json
import os
import re
import shutil
import subprocess
import sys
import venv
from pathlib import Path
from unittest import mock

import numpy
import pytest
import torch

from npu_core import cli

ROOT = Path(__file__).parents[2]
EXAMPLES = ROOT / "examples"
TYPED = []
"""The commands that the tests here run."""
NOT_TYPED = {
    "They need a chip, with CANN.": [
        "source /usr/local/Ascend/cann/set_env.sh",
        "npu doctor",
        "python examples/add_sum.py",
        "make hardware",
    ],
    "They install from the network.": [
        "pip install '.[all,ascend]' 'torch_npu==2.10.*'",
        'pip install ".[all]"',
        "make demo",
    ],
    "They need another project's checkout, from the network.": [
        "cd python/tests/st/pypto_pro/frontend",
        "npu run -m pytest --noconftest",
        "cd testing/npuir && npu run -m pytest -o addopts= *_ops",
        "cd test/_inductor && npu run test_add.py",
    ],
    "They are this suite, and a part of `make slow`.": [
        "make test",
        "pytest -s -m slow packages/npu-core/tests/device",
    ],
}
PLACEHOLDERS = {"DUMP_DIR": "wk/extra-info/data-dump/0", "R": "0.1", "A": "0.01"}
IN_THIS_PROCESS = ("npu compare", "npu dump", "npu lint", "npu migrate", "npu replay")
"""Importing torch is most of what a short command costs. These need no process of their own."""

CRASH = """
import pypto_pro.language as pl
import torch

@pl.jit()
def add_kernel(x: pl.Tensor[[1, 64], pl.DT_FP32], row: pl.DT_INT32):
    pl.load(pl.make_tile(pl.TileType([1, 64], pl.DT_FP32), addr=0), x, [row, 0])

add_kernel(torch.ones(1, 64).npu(), 1 << 20)
"""
KERNEL = '''
import torch
from npu_core import ir, pipeline

KERNEL = """
@logical(version=1)
def twice(x: pointer(f32)):
    X = tensor(x, f32, [64], [1])
    for i in parallel((64, 64)):
        X[i] = X[i] * 2.0
"""

def test_twice():
    pipeline.build(ir.parse(KERNEL)).launch(torch.ones(64))

if __name__ == "__main__":
    test_twice()
'''
SETTINGS = """
import importlib.util, os, sys

def test_stand_ins():
    assert importlib.util.find_spec("torch_npu") and importlib.util.find_spec("tilelang")
    with open("runs.txt", "a") as runs:
        print(os.environ.get("NPU_SOC"), os.environ.get("NPU_SANITIZE"), file=runs)

if __name__ == "__main__":
    test_stand_ins()
    print(sys.argv)
"""
RELU = """\
import os

import tilelang
import tilelang.language as T

os.environ["TILELANG_ASCEND_MODE"] = "Developer"


@tilelang.jit(target="npuir")
def relu(M, N):
    @T.prim_func
    def main(X: T.Tensor((M, N), "float32"), Y: T.Tensor((M, N), "float32")):
        with T.Kernel(T.ceildiv(M, 64) * (N // 64), is_npu=True) as (cid, _):
            row = cid // (N // 64) * 64
            col = cid % (N // 64) * 64
            x = T.alloc_shared((64, 64), "float32")
            T.copy(X[row : row + 64, col : col + 64], x)
            T.vrelu(x, x)
            T.copy(x, Y[row, col], size=[T.min(64, M - row), 64])

    return main


kernel = relu(100, 128)
"""


def commands(language, text):
    """As a reader types them: with no prompt or comment, with every option, and with a value for each placeholder."""
    pattern = {"sh": r"^(.+)", "console": r"^\$ (.+)", "yaml": r"entry: (.+)"}.get(language)
    for line in re.findall(pattern, text, re.MULTILINE) if pattern else ():
        line = re.sub(r"\[(-.*?)\]", r"\1", re.sub(r"(^|\s+)#.*", "", line))
        if language == "yaml":  # pre-commit adds the files.
            line += " relu.py"
        if line:
            yield " ".join(PLACEHOLDERS.get(word, word) for word in line.split())


def types(*lines):
    TYPED.extend(lines)
    return pytest.mark.parametrize("shell", [lines], indirect=True, ids=["typed"])


@pytest.fixture
def shell(request, tmp_path, monkeypatch, capfd):
    """Runs the test's commands in turn, which must give these exit codes. Returns what each printed."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    monkeypatch.delenv("NPU_CHECK")
    printed = []

    def exit_code(line):
        if line.startswith("export "):
            monkeypatch.setenv(*line.removeprefix("export ").split("="))
            return 0
        if not line.startswith(IN_THIS_PROCESS):
            return subprocess.call(line, shell=True)
        with mock.patch.dict(os.environ), mock.patch("sys.argv", line.split()), pytest.raises(SystemExit) as ended:
            cli.main()
        return ended.value.code

    def run(*codes):
        for line, expected in zip(request.param, codes, strict=True):
            code, said = exit_code(line), "".join(capfd.readouterr())
            assert code == expected and "Traceback" not in said, f"{line}\n{said}"
            printed.append(said.replace(f"{ROOT}/", "").replace(f"{tmp_path}/", ""))
        return printed

    yield run
    assert printed, "no command of the test has run"


def test_no_command_is_left_out(blocks):
    shown = {command for _, language, text in blocks for command in commands(language, text)}
    assert shown == {*TYPED, *(command for group in NOT_TYPED.values() for command in group)}


@types("npu run examples/race.py", "npu run --sanitize --findings findings.json train.py")
def test_the_sanitizers_guide_and_the_readmes_show_a_real_finding(shell, block):
    Path("examples").symlink_to(EXAMPLES)
    shutil.copy(EXAMPLES / "race.py", "train.py")
    race, train = shell(1, 1)
    for readme in ("README.md", "README.zh.md"):
        assert block(readme, "run examples/race.py").partition("\n")[2] in race
    assert {found["kind"] for found in json.loads(Path("findings.json").read_text())} == {"PIPE_RACE"}
    assert block("docs/guides/sanitizer.md", "error[PIPE_RACE]").splitlines()[0] in train


@types(
    "export ASCEND_WORK_PATH=./wk",
    "npu run test.py",
    "npu dump wk",
    "npu replay -p wk/extra-info/data-dump/0",
    "python tools/scripts/debug_aicore_error_pro_repro.py -p wk/extra-info/data-dump/0 -d 0 -out reports -t 300",
)
def test_the_debugging_guide_leads_from_a_crash_to_its_line(shell):
    Path("tools").symlink_to(ROOT / "tools")
    Path("test.py").write_text(CRASH)
    _, crash, dump, *replays = shell(0, 1, 0, 1, 1)
    assert all("test.py:7" in said for said in (crash, *replays))
    assert "[1, 64]" in dump
    assert list(Path("reports").glob("*.py"))


@pytest.mark.slow
@types(
    "npu run --break examples/pypto/softmax.py:16,core==3 examples/pypto/softmax.py",
    "npu run --pdb test.py",
    "npu replay -p wk --pdb",
    "npu run --trap-nan overflow.py",
)
def test_the_debuggers_guide_stops_at_a_line_and_at_a_fault_and_finds_a_nan(shell, monkeypatch):
    Path("examples").symlink_to(EXAMPLES)
    Path("test.py").write_text(CRASH)
    softmax = (EXAMPLES / "pypto" / "softmax.py").read_text()
    Path("overflow.py").write_text(softmax.replace("pl.expand_sub(out, scores, column)", "pl.mul(out, scores, 8.0)"))
    Path(".pdbrc").write_text("p 'on core', core\ndisable 1\ncontinue\n")
    monkeypatch.setenv("ASCEND_WORK_PATH", "wk")
    monkeypatch.setattr("npu_core.pytest_plugin.running", [])  # The replay runs in this process.
    stop, *faults, nan = shell(0, 1, 1, 1)
    assert "('on core', 3)" in stop
    assert all("test.py:7" in said and "('on core', 0)" in said for said in faults)
    assert "`exp` makes the float32 inf" in nan
    assert "overflow.py:16" in nan


@types("npu compare actual.pt expected.npy --rtol 0.1 --atol 0.01 --equal-nan")
def test_each_option_of_a_comparison_lets_one_element_pass(shell):
    torch.save(torch.tensor([1.05, 0.005, torch.nan, 2.0]), "actual.pt")
    numpy.save("expected.npy", numpy.array([1, 0, numpy.nan, 1], numpy.float32))
    assert "1 of 4 elements differ" in shell(1)[0]


@types("npu migrate softmax.py", "npu migrate gpu/ --verify", "npu run npu/swiglu.py")
def test_the_porting_guide_ends_in_a_verified_port_that_runs(shell, block):
    Path("gpu").mkdir()
    shutil.copy(EXAMPLES / "tilelang" / "gpu" / "swiglu.py", "gpu")
    shutil.copy(EXAMPLES / "tilelang" / "gpu" / "softmax.py", ".")
    assert block("docs/guides/migrate.md", "VERIFIED") in shell(0, 0, 0)[1]
    assert Path("npu/softmax.py").exists()


@types(
    "npu run examples/tilelang/npuir/softmax.py",
    "npu run --sanitize examples/tilelang/atree/matmul_bias.py",
    "npu run --cuda-as-npu examples/tilelang/gpu/softmax.py",
)
def test_a_script_of_each_dialect_passes_its_own_check(shell):
    Path("examples").symlink_to(EXAMPLES)
    assert all("ok" in said.split() for said in shell(0, 0, 0))


@pytest.mark.slow
@types(
    "npu run examples/triton-ascend/attention.py",
    "npu run --sanitize --soc Ascend910B examples/triton-ascend/layer_norm.py",
)
def test_the_triton_examples_pass_their_own_checks(shell):
    Path("examples").symlink_to(EXAMPLES)
    assert all("with torch" in said for said in shell(0, 0))


@types("npu profile examples/pypto/softmax.py")
def test_the_profilers_guide_shows_what_it_prints(shell, block):
    Path("examples").symlink_to(EXAMPLES)
    (said,) = shell(0)
    assert [
        line for line in block("docs/guides/profile.md", "$ npu profile examples").splitlines()[1:] if line not in said
    ] == []


@pytest.mark.slow
@types(
    "npu profile -o before examples/models/transformer.py",
    "npu profile --against before examples/models/transformer.py --layers 6",
)
def test_the_profilers_guide_shows_a_whole_model_and_a_comparison(shell, block):
    Path("examples").symlink_to(EXAMPLES)
    for said, command in zip(shell(0, 0), ("$ npu profile -o", "$ npu profile --against"), strict=True):
        shown = block("docs/guides/profile.md", command).splitlines()[1:]
        assert [line for line in shown if line != "..." and line not in said] == []


@types("npu profile test.py")
def test_a_profile_lists_the_kernel(shell):
    Path("test.py").write_text(KERNEL)
    assert re.search(r"^twice +1 +512 B", shell(0)[0], re.MULTILINE)


@types("npu tune --param ROWS=8,16 --param block_dim=8,64 examples/pypto/softmax.py")
def test_the_tuners_guide_speeds_up_an_example(shell, block):
    def without_modelled_figures(text):
        return re.sub(r"\d+\.\d+(x +\w+)?", "", text).split()

    shutil.copytree(EXAMPLES / "pypto", "examples/pypto")
    (said,) = shell(0)
    shown = block("docs/guides/tune.md", "$ npu").partition("\n")[2]
    assert without_modelled_figures(said[said.index("ROWS is set") :].partition("not measured")[0]) == (
        without_modelled_figures(shown.partition("not measured")[0])
    )
    assert float(re.search(r"block_dim=64 \(([\d.]+)x\)", said)[1]) > 1
    assert Path("examples/pypto/softmax.py").read_bytes() == (EXAMPLES / "pypto" / "softmax.py").read_bytes()


@types("npu lint relu.py")
def test_the_linters_guide_shows_what_it_prints(shell, block):
    Path("relu.py").write_text(RELU)
    assert shell(1) == [block("docs/guides/lint.md", "$ npu lint").partition("\n")[2]]


@types("npu lint --fix relu.py")
def test_the_linters_hook_takes_a_size_from_the_guides_settings(shell, block):
    Path("relu.py").write_text(RELU.replace("kernel = relu(100, 128)", "kernel = relu(100, int(input()))"))
    Path("pyproject.toml").write_text(block("docs/guides/lint.md", "[tool.npu.lint]"))
    assert "M=100, N=4096" in shell(1)[0]


@types("npu run train.py --epochs 3", "npu run --soc Ascend910B -m pytest -q", "pytest --npu-sanitize -n 4")
def test_scripts_and_tests_get_their_arguments_and_settings(shell):
    for name in ("train.py", "test_settings.py"):
        Path(name).write_text(SETTINGS)
    assert shell(0, 0, 0)[0] == "['train.py', '--epochs', '3']\n"
    assert Path("runs.txt").read_text().splitlines() == ["None None", "Ascend910B1 None", "None 1"]


@types(
    "npu compile --target ascend --soc Ascend910B -o out train.py --epochs 1",
    "npu compile --target npuir --soc Ascend910B --check -o out -m pytest -q",
)
def test_a_script_and_a_test_are_compiled_for_a_chip(shell):
    for name in ("train.py", "test_twice.py"):
        Path(name).write_text(KERNEL)
    assert "twice" in shell(0, 0)[0]
    listed = json.loads(Path("out/kernels.json").read_text())
    assert [(listed["target"], one["kernel"], one["result"]) for one in listed["kernels"]] == [
        ("npuir", "twice", "accepted")
    ]


@pytest.mark.slow
@types("export NPU_SOC=Ascend910B1", "npu run train.py --steps 5", "pytest --npu-sanitize")
def test_the_example_project_passes_the_steps_of_its_workflow(shell, block):
    shutil.copytree(EXAMPLES / "ci", ".", dirs_exist_ok=True)
    _install, *steps = re.findall(r"run: (.+)", Path("npu.yml").read_text())
    assert steps == block("docs/guides/ci.md", "npu run").splitlines()[1:]
    _, script, tests = shell(0, 0, 0)
    assert "as Ascend910B1" in script and "step 5: loss" in script and "2 passed" in tests


@pytest.fixture
def environment(shell, tmp_path, monkeypatch):
    """Puts an environment that may be changed first on the PATH. It borrows this one's packages."""
    venv.create(folder := tmp_path / "venv", symlinks=True)
    (packages,) = folder.glob("lib/*/site-packages")
    (packages / "borrowed.pth").write_text("\n".join(filter(os.path.isabs, sys.path)))
    for command, module in {"npu": "npu_core", "pip": "pip"}.items():
        (folder / "bin" / command).write_text(f'#!/bin/sh\nexec "{folder}/bin/python" -m {module} "$@"\n')
        (folder / "bin" / command).chmod(0o755)
    monkeypatch.setenv("PATH", str(folder / "bin"), prepend=os.pathsep)


@types("npu enable")
def test_plain_python_has_the_stand_ins_once_they_are_enabled(shell, environment):
    shell(0)
    Path("test.py").write_text(SETTINGS)
    assert subprocess.check_output(["python3", "test.py"], text=True) == "['test.py']\n"


@types("pip install ./examples/plugin", "npu softsign 1 3")
def test_the_example_plugin_installs_and_brings_its_command(shell, environment, block, monkeypatch):
    shutil.copytree(EXAMPLES / "plugin", "examples/plugin")
    monkeypatch.setenv("PIP_NO_INDEX", "1")
    monkeypatch.setenv("PIP_NO_BUILD_ISOLATION", "0")  # pip reads this one the other way round.
    assert shell(0, 0)[1].splitlines() == block("docs/guides/plugins.md", "$ npu softsign").splitlines()[2:]
