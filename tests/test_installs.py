"""Installs the toolkit as a user would, into new environments, and runs the manual's script there."""

import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

pytestmark = [pytest.mark.slow, pytest.mark.installs]

ROOT = Path(__file__).resolve().parents[1]


def run(*command, **options):
    result = subprocess.run(command, capture_output=True, text=True, check=False, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result


@pytest.fixture(scope="module")
def wheels(tmp_path_factory):
    folder = tmp_path_factory.mktemp("dist")
    run(sys.executable, "-m", "nox", "-s", "build", "--", folder, cwd=ROOT)
    return sorted(folder.glob("*.whl"))


@pytest.fixture(scope="module", params=["wheels", "git"])
def installed(request, tmp_path_factory):
    """The `bin` folder of a new environment that holds the toolkit."""
    if request.param == "git":
        wanted = [f"npu-toolkit[inductor] @ git+file://localhost{ROOT.as_uri().removeprefix('file://')}"]
    else:
        wheels = request.getfixturevalue("wheels")
        wanted = [f"{wheel}[inductor]" if wheel.name.startswith("npu_toolkit-") else wheel for wheel in wheels]
    environment = tmp_path_factory.mktemp("environment")
    run(sys.executable, "-m", "venv", environment)
    run(environment / "bin" / "pip", "install", "--no-compile", *wanted, cwd=environment)
    yield environment / "bin"
    shutil.rmtree(environment)


@pytest.fixture
def user(installed, tmp_path):
    """Runs a command in a folder outside the checkout that holds test.py, with an empty kernel cache."""
    shutil.copy(ROOT / "examples" / "add_sum.py", tmp_path / "test.py")
    variables = {
        **{name: value for name, value in os.environ.items() if name != "PYTHONPATH"},
        "PATH": f"{installed}{os.pathsep}{os.environ['PATH']}",
        "TORCHINDUCTOR_NPU_EXT_CACHE_DIR": str(tmp_path / "kernels"),
    }
    return lambda *command: run(*command, cwd=tmp_path, env=variables)


def test_wheels_hold_no_local_path(wheels):
    assert len(wheels) == 1 + len(list(ROOT.glob("packages/*/pyproject.toml")))
    for wheel in wheels:
        with zipfile.ZipFile(wheel) as archive:
            for name in archive.namelist():
                content = archive.read(name)
                assert os.fsencode(ROOT) not in content, f"{wheel.name}: {name}"
                assert not (name.endswith("METADATA") and b"file:" in content), wheel.name


def test_the_installed_packages_do_not_lean_on_the_checkout(user, installed):
    found = user("python3", "-c", "import npu_core; print(npu_core.__file__)").stdout
    assert Path(found.strip()).is_relative_to(installed.parent)
    user("pip", "check")
    user("npu", "doctor")


def test_the_script_runs_under_npu_run(user, tmp_path):
    user("npu", "run", "test.py")
    assert len(list(tmp_path.glob("kernels/autofused_add_sum_*/*/kernel.so"))) == 1


def test_the_script_runs_under_python_after_npu_enable(user, tmp_path):
    user("npu", "enable")
    user("python3", "test.py")
    assert len(list(tmp_path.glob("kernels/autofused_add_sum_*/*/kernel.so"))) == 1
    user("npu", "disable")
    assert user("python3", "-c", "import importlib.util as u; print(u.find_spec('torch_npu'))").stdout == "None\n"
