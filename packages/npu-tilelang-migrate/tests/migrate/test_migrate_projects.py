"""A package goes in, and a package comes out whose kernels have been verified without help."""

import os
import runpy
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from npu_tilelang_migrate.host import SourceFile
from npu_tilelang_migrate.lint.configuration import Configuration
from npu_tilelang_migrate.lint.engine import Linter
from npu_tilelang_migrate.migrate import batch, report
from npu_tilelang_migrate.migrate.jobs import find_jobs
from npu_tilelang_migrate.migrate.outcome import Request
from npu_tilelang_migrate.migrate.port import Role

SCALE = """\
import tilelang
import tilelang.language as T


@tilelang.jit(out_idx=[1], pass_configs={tilelang.PassConfigKey.TL_ENABLE_FAST_MATH: True})
def scale_kernel(width, settings):
    rows, factor = T.dynamic("rows"), settings.factor

    @T.prim_func
    def main(X: T.Tensor((rows, width), T.float32), Y: T.Tensor((rows, width), T.float32)):
        with T.Kernel(rows, threads=32) as r:
            for c in T.Parallel(width):
                Y[r, c] = X[r, c] * factor

    return main
"""
FILES = {
    "ops/__init__.py": '"""Operators."""\n\nfrom ops.scale import scale_kernel\nfrom ops import native, settings\n',
    "ops/settings.py": "from dataclasses import *\n@dataclass(frozen=True)\nclass Settings:\n    factor: float\n",
    "ops/scale.py": SCALE,
    "ops/native.py": SCALE.replace("scale_", "native_").replace("X[r, c] * factor", 'T.call_extern("float32", "f")'),
    "ops/tables/sizes.json": "[1]\r\n",
    ".env": "TOKEN=1",
    "tests/test_scale.py": """\
import pytest
import torch

import ops


@pytest.mark.parametrize(("rows", "width"), [(100_001, 4096)])
def test_scale(rows, width):
    x = torch.randn(min(rows, 200), width, device="cuda")
    assert torch.equal(ops.scale_kernel(width, ops.settings.Settings(2.0))(x), x * 2)
""",
}


def lay_out(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(text.encode())


def npu(*args, cwd, **variables):
    command, environment = [sys.executable, "-m", "npu_core", *args], os.environ | variables
    return subprocess.run(command, cwd=cwd, env=environment, capture_output=True, text=True, timeout=500, check=False)


def test_every_file_of_a_project_is_written_and_the_mode_is_set_once(tmp_path):
    lay_out(tmp_path, FILES)
    outcomes = list(batch.run(find_jobs([tmp_path], None), Request()))
    top = tmp_path / "npu"
    written = {str(path.relative_to(top)): path.read_bytes().decode() for path in top.rglob("*") if path.is_file()}
    assert written.keys() == FILES.keys() - {".env"} | {"test_ops_port.py"}
    assert written["ops/tables/sizes.json"] == FILES["ops/tables/sizes.json"]
    assert [name for name, text in written.items() if "TILELANG_ASCEND_MODE" in text] == ["ops/__init__.py"]
    assert written["ops/__init__.py"].index("Developer") < written["ops/__init__.py"].index("from ops")
    assert [name for name, text in written.items() if "run_test" in text] == ["test_ops_port.py"]
    assert "raise NotImplementedError" in written["ops/native.py"]
    assert "PassConfigKey" not in written["ops/native.py"]
    assert written["ops/scale.py"].startswith("# UNVERIFIED: nothing has checked this port.")
    assert "Nothing was checked" in report.summary(outcomes)
    found = Linter().lint(SourceFile.open(top / "ops" / "scale.py"), Configuration())
    assert "NPU501" not in [result.diagnostic.kind for result in found]


@pytest.mark.parametrize(
    ("start", "output", "target"),
    [
        ("from ops import a", None, "npu/ops/a.py"),
        ("from ops import a", "out", "out/ops/a.py"),
        ("import ops.a", "out/ops", "out/ops/a.py"),
        ("from . import a", "out", "out/a.py"),
    ],
)
def test_a_package_that_imports_itself_keeps_its_name(tmp_path, monkeypatch, start, output, target):
    lay_out(tmp_path, {"ops/__init__.py": start, "ops/a.py": ""})
    monkeypatch.chdir(tmp_path)
    assert find_jobs([Path("ops")], output and Path(output))[-1].target == Path(target)


def test_a_script_whose_kernels_are_all_refused_is_written_for_those_that_import_it(tmp_path):
    lay_out(tmp_path, {"native.py": FILES["ops/native.py"], "main.py": "import native\n"})
    list(batch.run(find_jobs([tmp_path / "main.py"], None), Request()))
    assert "raise NotImplementedError" in (tmp_path / "npu" / "native.py").read_text()


def test_a_refused_kernel_in_the_eager_style_raises_not_implemented_error(port, load):
    text = """\
import tilelang
import tilelang.language as T

@tilelang.jit
def native(X):
    X: T.Tensor((8,), T.float32)
    with T.Kernel(1):
        X[0] = T.call_extern("float32", "f")
"""
    with pytest.raises(NotImplementedError, match="not ported"):
        load(port(text, role=Role(is_imported=True)).text).native(torch.ones(8).npu())


def test_a_packages_test_reads_the_results_that_the_first_release_saved(tmp_path, load, monkeypatch):
    files = {"old/__init__.py": "", "old/scale.py": SCALE.replace("settings.factor", "settings")}
    lay_out(tmp_path, files)
    list(batch.run(find_jobs([tmp_path], None), Request()))
    monkeypatch.setattr(sys, "path", list(sys.path))
    run_test = runpy.run_path(str(tmp_path / "npu" / "test_old_port.py"))["run_test"]
    x = torch.randn(3, 16)

    def save(result):
        expected = {0: (result, torch.ones_like(x, dtype=torch.bool), (torch.float32, 1.0))}
        case = {"entry": "scale_kernel", "calls": [("", (16, 2.0), {}), ("", [x], {})], "expected": expected}
        torch.save({"version": 1, "cases": [case]}, tmp_path / "npu" / "old" / "scale.expected.pt")

    save(x * 2)
    run_test()
    save(x * 3)
    with pytest.raises(SystemExit, match="1"):
        run_test()


@pytest.mark.slow
def test_one_command_verifies_a_package_whose_own_tests_then_pass_on_the_port(tmp_path):
    aborting = SCALE.replace("scale_", "abort_").replace("    rows,", "    os._exit(9)\n    rows,")
    lay_out(tmp_path / "project", FILES | {"ops/abort.py": "import os\n" + aborting.replace("settings.factor", "2.0")})
    done = npu("migrate", "project", "-o", "port", "--verify", cwd=tmp_path)
    assert "inputs: 1 from the project's tests, 1 from ragged shapes" in done.stdout, done.stdout + done.stderr
    assert "`abort_kernel` was not run: the run of the original ended with exit code 9" in done.stdout
    assert done.stdout.splitlines()[-1].startswith("2 of 3 kernels ported, 1 refused, 1 verified, 1 unverified.")
    assert "UNVERIFIED" not in (tmp_path / "port" / "ops" / "scale.py").read_text()
    tested = npu("run", "-m", "pytest", "-q", cwd=tmp_path / "port", TILELANG_ASCEND_MODE="Expert")
    assert "2 passed" in tested.stdout, tested.stdout + tested.stderr
