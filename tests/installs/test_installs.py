"""Each way to install the toolkit gives one that works, from outside the checkout."""

import os
import re
import shutil
import subprocess
import zipfile
from pathlib import Path

import pytest

from npu_core.base.extras import EXTRAS

pytestmark = [pytest.mark.slow, pytest.mark.installs]

ROOT = Path(__file__).resolve().parents[2]
EXAMPLES = ROOT / "examples"
PACKAGES = sorted(path.parent.name for path in ROOT.glob("packages/*/pyproject.toml"))

USES = {
    "inductor": [["run", EXAMPLES / "demo.py"]],
    "pypto": [["run", "--sanitize", EXAMPLES / "pypto" / "add.py"]],
    "tilelang": [
        ["lint", EXAMPLES / "tilelang" / "npuir" / "softmax.py"],
        ["run", "--sanitize", EXAMPLES / "tilelang" / "npuir" / "softmax.py"],
    ],
    "triton": [["run", "--sanitize", EXAMPLES / "triton-ascend" / "softmax.py"]],
    "debug": [["run", "save.py"], ["compare", "x.pt", "x.pt"]],
}


def check_the_script_of_the_manual(environment):
    shutil.copy(EXAMPLES / "add_sum.py", environment.work / "test.py")
    found = environment.run("python", "-c", "import npu_core; print(npu_core.__file__)")
    assert Path(found.strip()).is_relative_to(environment.prefix)
    environment.run("npu", "run", "test.py")
    assert len(list(environment.work.glob("kernels/autofused_add_sum_*/*/kernel.so"))) == 1


def follow_the_hint(environment, *command):
    """Run a command that lacks an extra, and then the one that its message gives."""
    message = environment.run(*command, code=1)
    assert "Traceback" not in message
    environment.run("sh", "-c", re.search("hint: install it: (.*)", message)[1])


def test_wheels_hold_every_source_file_the_licence_and_no_local_path(wheels):
    assert set(wheels) == {"npu-toolkit", *PACKAGES}
    for name, wheel in wheels.items():
        with zipfile.ZipFile(wheel) as archive:
            files = {file: archive.read(file) for file in archive.namelist()}
        about = {file.partition("/")[2]: content for file, content in files.items() if ".dist-info/" in file}
        assert about["licenses/LICENSE"] == (ROOT / "LICENSE").read_bytes()
        assert b"License-Expression: Apache-2.0" in about["METADATA"]
        assert not re.search(rb"Requires-Dist: .*@", about["METADATA"])
        assert [file for file, content in files.items() if os.fsencode(ROOT) in content] == []
        sources = f"packages/{name}/src/"
        tracked = subprocess.check_output(["git", "ls-files", sources], cwd=ROOT, text=True).split()
        assert {file.removeprefix(sources) for file in tracked} <= set(files)


def test_the_script_runs_from_wheels_under_npu_run_and_after_npu_enable(from_wheels):
    environment = from_wheels("npu-core", "npu-inductor", extra="inductor")
    check_the_script_of_the_manual(environment)
    environment.run("npu", "doctor")
    environment.run("npu", "enable")
    environment.run("python3", "test.py")
    environment.run("npu", "disable")
    assert environment.run("python3", "-c", "import importlib.util as u; print(u.find_spec('torch_npu'))") == "None\n"


def test_the_script_runs_from_a_git_url(environment):
    environment.install(f"npu-toolkit[inductor] @ git+file://localhost{ROOT.as_uri().removeprefix('file://')}")
    environment.run("python", "-m", "pip", "check")
    check_the_script_of_the_manual(environment)
    follow_the_hint(environment, "npu", "dump")
    assert environment.toolkit() == {"npu-toolkit", "npu-core", "npu-inductor", "npu-debug"}


def test_a_checkout_installs_and_gives_the_command_for_more(environment):
    environment.install(ROOT)
    follow_the_hint(environment, "npu", "replay", "-p", "dump")
    assert environment.toolkit() == {"npu-toolkit", "npu-core", "npu-debug"}
    assert "DUMP_MISSING" in environment.run("npu", "replay", "-p", "dump", code=1)


@pytest.mark.parametrize("extra", EXTRAS)
def test_an_extra_works_alone(from_wheels, extra):
    environment = from_wheels("npu-core", *EXTRAS[extra].distributions, extra=extra)
    assert environment.toolkit() == {"npu-toolkit", "npu-core", *EXTRAS[extra].distributions}
    (environment.work / "save.py").write_text("import torch\ntorch.save(torch.ones(4).npu().cpu(), 'x.pt')")
    for arguments in USES[extra]:
        environment.run("npu", *arguments)


def test_the_core_alone_names_each_extra_that_is_missing(from_wheels):
    environment = from_wheels("npu-core")
    wanted = [(["run", "--sanitize", "any.py"], "debug"), (["run", "--findings", "found.json", "any.py"], "debug")]
    for extra, brings in EXTRAS.items():
        wanted += [([command, "--any", "thing"], extra) for command in brings.commands]
        for module in brings.modules:
            (environment.work / f"uses_{module}.py").write_text(f"import {module}.language as T")
            wanted.append((["run", f"uses_{module}.py"], extra))
    for arguments, extra in wanted:
        message = environment.run("npu", *arguments, code=1)
        assert message.startswith("error[EXTRA_MISSING]") and f"the extra `{extra}`, which is not installed" in message
    assert "the extra `debug`" in environment.run("npu", "run", "any.py", code=1, NPU_SANITIZE="1")
    follow_the_hint(environment, "npu", "lint", ".")
    environment.run("npu", *USES["tilelang"][0])


@pytest.mark.parametrize("package", PACKAGES)
def test_a_package_passes_its_tests_with_only_what_it_declares(from_wheels, package):
    environment = from_wheels(*{"npu-core", package})
    environment.borrow("pytest", "hypothesis", *["expecttest", "transformers"] * (package == "npu-inductor"))
    tests = ["-q", "--tb=short", "-m", "not slow", f"packages/{package}/tests"]
    print(environment.run("python", "-m", "pytest", *tests, cwd=ROOT))
