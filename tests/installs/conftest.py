"""New Python environments, in which the toolkit is installed as a user would install it."""

import os
import subprocess
import sys
import sysconfig
from importlib import metadata
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

ROOT = Path(__file__).resolve().parents[2]


def needed_by(requirements):
    """The distributions of the present environment that `requirements` call for, directly or not."""
    found, seen, pending = {}, set(), [(Requirement(line), "") for line in requirements]
    while pending:
        requirement, extra = pending.pop()
        name = canonicalize_name(requirement.name)
        if name.startswith("npu-") or (requirement.marker and not requirement.marker.evaluate({"extra": extra})):
            continue
        found[name] = metadata.distribution(name)
        for wanted in {(name, extra) for extra in ("", *requirement.extras)} - seen:
            seen.add(wanted)
            pending += [(Requirement(line), wanted[1]) for line in found[name].requires or ()]
    return found.values()


class Environment:
    """A virtual environment under an awkward name, and a folder to work in that is outside the checkout."""

    def __init__(self, folder):
        self.prefix, self.work, self._borrowed = folder / "环境 one", folder / "work", folder / "borrowed"
        self.work.mkdir()
        self._borrowed.mkdir()
        subprocess.run([sys.executable, "-m", "venv", "--without-pip", self.prefix], check=True)
        site_packages = sysconfig.get_path("purelib", "venv", {"base": self.prefix})
        Path(site_packages, "_borrowed.pth").write_text(str(self._borrowed))
        self.borrow("pip", "torch")

    def borrow(self, *requirements):
        """Link third-party packages in, with what they require and nothing else. torch alone is up to 5 GB."""
        for distribution in needed_by(requirements):
            for top in {file.parts[0] for file in distribution.files} - {"..", "__pycache__"}:
                if not (self._borrowed / top).exists():
                    (self._borrowed / top).symlink_to(distribution.locate_file(top))

    def install(self, *requirements):
        self.run("python", "-m", "pip", "install", "--no-compile", *requirements)

    def toolkit(self):
        """The names of the toolkit's distributions that are installed."""
        found = self.prefix.glob("lib/*/site-packages/npu_*.dist-info")
        return {canonicalize_name(path.name.partition("-")[0]) for path in found}

    def run(self, *command, code=0, cwd=None, **variables):
        """Run a command with this environment activated, check its exit code, and give all that it printed."""
        others = [folder for folder in os.get_exec_path() if Path(folder) != Path(sys.executable).parent]
        environment = {
            **{name: value for name, value in os.environ.items() if name != "PYTHONPATH"},
            "PATH": os.pathsep.join([str(self.prefix / "bin"), *others]),
            "TORCHINDUCTOR_NPU_EXT_CACHE_DIR": str(self.work / "kernels"),
            **variables,
        }
        result = subprocess.run(command, cwd=cwd or self.work, env=environment, capture_output=True, text=True)
        assert result.returncode == code, result.stdout + result.stderr
        return result.stdout + result.stderr


@pytest.fixture
def environment(tmp_path):
    """It holds only pip and torch."""
    return Environment(tmp_path)


@pytest.fixture(scope="session")
def wheels(tmp_path_factory):
    """The release wheels, each built from its sdist, by the name of their distribution."""
    folder = tmp_path_factory.mktemp("dist")
    subprocess.run([sys.executable, "-m", "nox", "-s", "build", "--", folder], cwd=ROOT, check=True)
    return {canonicalize_name(wheel.name.partition("-")[0]): wheel for wheel in folder.glob("*.whl")}


@pytest.fixture
def from_wheels(environment, wheels):
    """Installs some wheels with no index, so that pip has only what they declare."""

    def install(*names, extra=None):
        for name in names:
            (distribution,) = metadata.distributions(name=name, path=[str(wheels[name])])
            environment.borrow(*distribution.requires)
        wanted = [f"npu-toolkit[{extra}]"] if extra else [wheels[name] for name in names]
        environment.install("--no-index", "--find-links", wheels["npu-core"].parent, *wanted)
        return environment

    return install
