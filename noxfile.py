"""Development tasks. They run in .venv, which `make setup` keeps current, unless they need another Python."""

from __future__ import annotations

import os
import platform
from pathlib import Path

import nox

ROOT = Path(__file__).resolve().parent
PACKAGES = sorted(path.parent for path in ROOT.glob("packages/*/pyproject.toml"))
BIN = ROOT / ".venv" / "bin"
SIMULATOR_TESTS = ["packages/npu-core/tests/simulator", "packages/npu-core/tests/ops"]
ON_OTHER_HOSTS = "not slow or hosts"
LONG_TESTS = "-o", "faulthandler_timeout=1800"
DEVELOPMENT = [line for line in (ROOT / "requirements-dev.txt").read_text().splitlines() if not line.startswith("#")]
TORCH = next(found for found in DEVELOPMENT if found.startswith("torch=="))
OTHER_TORCHES = {"2.10": "3.12", "2.12": "3.11", "2.14": "3.13"}
"""The Python for each. conda-forge has no build of 2.11."""

nox.options.default_venv_backend = "none"
nox.options.sessions = ["lint", "typecheck", "test"]


def run(session: nox.Session, program: str, *arguments: str | Path, **variables: str) -> None:
    """Run a program of .venv."""
    session.run("make", "--silent", "--no-print-directory", "setup", log=False)
    session.run(BIN / program, *arguments, env={"PATH": f"{BIN}{os.pathsep}{os.environ['PATH']}", **variables})


@nox.session
def demo(session: nox.Session) -> None:
    """Compile and run the first example on the simulator."""
    run(session, "npu", "run", "examples/demo.py")


@nox.session
def test(session: nox.Session) -> None:
    """Run the tests that are not marked slow. Arguments go to pytest."""
    run(session, "pytest", "-q", "-n", "2", "-m", "not slow", *session.posargs)


@nox.session
def slow(session: nox.Session) -> None:
    """Run the tests that are marked slow, except those of `installs`, `pretrained` and `browser`."""
    run(
        session,
        "pytest",
        "-q",
        "-n",
        "2",
        "-m",
        "slow and not installs and not pretrained and not browser",
        *session.posargs,
    )


@nox.session
def installs(session: nox.Session) -> None:
    """Install each package and extra into a new environment, from wheels and from the last commit, and test it."""
    run(session, "pytest", "-q", "-m", "installs", "tests/installs", *LONG_TESTS, *session.posargs)


@nox.session
def fuzz(session: nox.Session) -> None:
    """Feed damaged input to the PyPTO parser, the TileLang reader, the IR's parser and the dump reader."""
    run(session, "pytest", "-q", "-m", "fuzz", "--hypothesis-profile", "fuzz", *LONG_TESTS, *session.posargs)


@nox.session(venv_backend="micromamba", reuse_venv=True)
@nox.parametrize("python,torch", [nox.param(python, torch, id=torch) for torch, python in OTHER_TORCHES.items()])
def torches(session: nox.Session, torch: str) -> None:
    """Run the tests that are not marked slow on conda-forge's CPU builds of other torch releases."""
    if not list(Path(session.virtualenv.location).glob(f"conda-meta/pytorch-cpu-{torch}.*")):
        session.conda_install("--override-channels", f"pytorch-cpu={torch}", channel="conda-forge")
    session.install(*(found for found in DEVELOPMENT if found != TORCH))
    # With this requirement, pip fails rather than replace conda's torch.
    session.install("--no-build-isolation", f"torch=={torch}.*", *(f"--editable={package}" for package in PACKAGES))
    session.run("pytest", "-q", "-n", "2", "-m", "not slow", *session.posargs)


@nox.session(venv_backend="venv")
def lowest(session: nox.Session) -> None:
    """Run the packages' tests with the lowest version of each dependency that they allow, except torch."""
    projects = [nox.project.load_toml(package / "pyproject.toml")["project"] for package in PACKAGES]
    floors = {found for project in projects for found in project["dependencies"] if ">=" in found}
    pins = sorted(floor.partition(",")[0].replace(">=", "==") for floor in floors if not floor.startswith("torch"))
    session.install(*pins, TORCH, "editables", "expecttest", "hatchling", "hypothesis", "pytest", "pytest-xdist")
    session.install("--no-build-isolation", "--no-deps", *(f"--editable={package}" for package in PACKAGES))
    # transformers needs newer versions of these libraries than the packages do.
    without_models = "--ignore=packages/npu-inductor/tests/test_inductor_models.py"
    tests = session.posargs or ["packages", "tests/test_command_line.py"]
    session.run("pytest", "-q", "-n", "2", "-m", "not slow", without_models, *tests)


@nox.session
def narrow(session: nox.Session) -> None:
    """Run the simulator's tests with no AVX or SVE at all, or for the `-march` in NPU_HOST_ARCH."""
    arch = os.environ.get("NPU_HOST_ARCH") or ("x86-64" if platform.machine() == "x86_64" else "armv8-a")
    run(session, "pytest", "-q", "-m", ON_OTHER_HOSTS, *(session.posargs or SIMULATOR_TESTS), NPU_HOST_ARCH=arch)


@nox.session
def aarch64(session: nox.Session) -> None:
    """Compare an Arm host's bits with this one's, and run the simulator's tests on an Arm Python, under qemu."""
    folder = ROOT / ".nox" / "aarch64"
    run(session, "python", "tools/emulated_arm.py", folder)
    run(session, "pytest", "-q", "-k", "arm_host", "packages/npu-core/tests/simulator/test_other_hosts.py")
    tests = session.posargs or SIMULATOR_TESTS
    session.run(folder / "emulated" / "python", "-m", "pytest", "-q", "-m", ON_OTHER_HOSTS, *LONG_TESTS, *tests)


@nox.session
def pretrained(session: nox.Session) -> None:
    """Run the tests that download a model from Hugging Face."""
    run(session, "pytest", "-q", "-m", "pretrained", *session.posargs)


@nox.session
def browser(session: nox.Session) -> None:
    """Test the report of `npu profile` in the `chromium` on the PATH. Its driver stays out of .venv."""
    driver = ROOT / ".nox" / "playwright"
    if not (driver / "playwright").exists():
        run(session, "python", "-m", "pip", "install", "--quiet", "--target", driver, "playwright>=1.50")
    run(session, "pytest", "-q", "-m", "browser", "tests/browser", *session.posargs, PYTHONPATH=str(driver))


@nox.session
def models(session: nox.Session) -> None:
    """Compare twenty families of transformers with the CPU, eagerly and compiled. Arguments name those to compile."""
    run(session, "npu", "run", "tests/models/compare.py", *session.posargs)


@nox.session
def opinfo(session: nox.Session) -> None:
    """Compare torch's OpInfo samples under torch.compile with eager CPU. Arguments go to the script; try --help."""
    run(session, "python", "packages/npu-inductor/tests/opinfo.py", *session.posargs, NPU_LOG_LEVEL="warning")


@nox.session
def hardware(session: nox.Session) -> None:
    """Install torch_npu, and run the examples and the instruction tests on this machine's chip."""
    # Without CANN, an installed torch_npu would break `import torch` for every other session.
    probe = "from npu_core.hardware import chip_name; raise SystemExit(None if chip_name() else 'No chip is here.')"
    run(session, "python", "-c", probe)
    ask = "from npu_core.base.torch_versions import torch_npu_requirement; print(torch_npu_requirement())"
    requirement = str(session.run(BIN / "python", "-c", ask, silent=True)).strip()
    run(session, "python", "-m", "pip", "install", "--quiet", requirement)
    run(session, "npu", "doctor", NPU_TARGET="ascend")
    run(session, "pytest", "-q", "-m", "hardware", "tests/devices", *session.posargs, NPU_TARGET="ascend")


@nox.session
def lint(session: nox.Session) -> None:
    """Check style, formatting and the packages' import rules."""
    run(session, "ruff", "check", ".")
    run(session, "ruff", "format", "--check", ".")
    run(session, "lint-imports")


@nox.session
def typecheck(session: nox.Session) -> None:
    """Run strict mypy on the packages' source."""
    run(session, "mypy", *(package.relative_to(ROOT) / "src" for package in PACKAGES), "examples/plugin/src")


@nox.session
def docs(session: nox.Session) -> None:
    """Write the generated pages of docs/ anew."""
    for generator in sorted(ROOT.glob("tools/docs/*.py")):
        run(session, "python", generator)


@nox.session
def bench(session: nox.Session) -> None:
    """Time compiled kernels beside stock Inductor. Arguments go to benchmarks/run.py."""
    run(session, "python", "benchmarks/run.py", *session.posargs)


@nox.session
def kernels(session: nox.Session) -> None:
    """Compare the lowered IR and generated sources of two commits. Arguments go to the script; try --help."""
    run(session, "python", "tools/kernels/compare.py", *session.posargs)


@nox.session
def build(session: nox.Session) -> None:
    """Build each project's release sdist and wheel into dist/, or into the folder given."""
    output = Path(session.invoked_from, session.posargs[0]) if session.posargs else ROOT / "dist"
    for project in (*PACKAGES, ROOT):
        run(session, "python", "-m", "build", "--no-isolation", "--outdir", output, project, NPU_RELEASE_BUILD="1")
