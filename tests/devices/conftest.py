"""A machine with test doubles of CANN and torch_npu, built against the headers of the real torch_npu wheel."""

import hashlib
import os
import shutil
import subprocess
import sys
import zipfile
from dataclasses import dataclass
from pathlib import Path

import filelock
import platformdirs
import pytest

from npu_core.base.torch_versions import torch_npu_requirement, torch_npu_series

DOUBLE = Path(__file__).with_name("double")
CACHE = platformdirs.user_cache_path("npu-toolkit-tests")
SERIES = torch_npu_series()
TOOLS = {
    "bisheng": f'exec "{sys.executable}" -IS "$(dirname "$0")/bisheng.py" "$@"',
    "ld.lld": 'exec ld "$@"',
    "llvm-symbolizer": 'readelf -wL -W "${1#--obj=}" | awk -v at="$2" \'$3 == at {print $1 ":" $2}\'',
}


def made_once(folder, make):
    CACHE.mkdir(parents=True, exist_ok=True)
    with filelock.FileLock(f"{folder}.lock"):
        if not (folder / "complete").exists():
            shutil.rmtree(folder, ignore_errors=True)
            folder.mkdir()
            make(folder)
            (folder / "complete").touch()
    return folder


def unpack_wheel(folder):
    """It is never installed: without CANN, an installed torch_npu breaks `import torch`."""
    wanted = torch_npu_requirement()
    subprocess.run([sys.executable, "-m", "pip", "download", "-q", "--no-deps", "-d", folder, wanted], check=True)
    (wheel,) = folder.glob("*.whl")
    with zipfile.ZipFile(wheel) as archive:
        parts = ("torch_npu/include/", "torch_npu/lib/libtorch_npu.so", "torch_npu/utils/_dynamo.py")
        archive.extractall(folder, [name for name in archive.namelist() if name.startswith(parts)])
    library = folder / "torch_npu/lib/libtorch_npu.so"
    (folder / "exported.txt").write_bytes(subprocess.check_output(["nm", "-D", "--defined-only", library]))
    library.unlink()
    wheel.unlink()


@pytest.fixture(scope="session")
def wheel():
    """The real torch_npu's headers, and the symbols that its library exports."""
    return made_once(CACHE / f"torch_npu-{SERIES}", unpack_wheel)


@dataclass
class Machine:
    home: Path
    variables: dict

    def python(self, *arguments, code=0, cwd=None, **variables):
        """Run Python there, and return all that it printed. A variable that is None is unset."""
        environment = {name: value for name, value in (self.variables | variables).items() if value is not None}
        done = subprocess.run([sys.executable, *arguments], env=environment, cwd=cwd, capture_output=True, text=True)
        assert done.returncode == code, done.stdout + done.stderr
        return done.stdout + done.stderr


def install_doubles(home, wheel):
    package, cann = home / "site/torch_npu", home / "cann"
    info = home / f"site/torch_npu-{SERIES}.0.dist-info"
    shutil.copytree(DOUBLE / "torch_npu", package)
    for folder in (package / "lib", info, *map(cann.joinpath, ("lib64", "bin"))):
        folder.mkdir(parents=True)
    (info / "METADATA").write_text(f"Name: torch_npu\nVersion: {SERIES}.0\n")
    (package / "include").symlink_to(wheel / "torch_npu/include")
    (cann / "include/pto").mkdir(parents=True)
    (cann / "version.info").write_text("Version=9.0.0\n")
    shutil.copy(DOUBLE / "pto-inst.hpp", cann / "include/pto")
    shutil.copy(DOUBLE / "bisheng.py", cann / "bin")
    for name, script in TOOLS.items():
        (cann / "bin" / name).write_text(f"#!/bin/sh\n{script}\n")
        (cann / "bin" / name).chmod(0o755)
    library, headers = package / "lib/libtorch_npu.so", package / "include/third_party/acl/inc"
    subprocess.run(["g++", "-w", "-shared", "-fPIC", f"-I{headers}", DOUBLE / "runtime.cpp", "-o", library], check=True)
    for name in ("ascendcl", "runtime", "profapi"):
        (cann / f"lib64/lib{name}.so").symlink_to(library)


@pytest.fixture(scope="session")
def machine(wheel):
    """It seems to have a 910B3, CANN and torch_npu. It stays in the cache, and so does the launcher built for it."""
    sources = [Path(__file__), *sorted(path for path in DOUBLE.rglob("*.*") if path.suffix != ".pyc")]
    digest = hashlib.sha256(repr([sys.executable, *(path.read_bytes() for path in sources)]).encode()).hexdigest()
    home = made_once(CACHE / f"machine-{digest[:16]}", lambda folder: install_doubles(folder, wheel))
    inherited = {name: value for name, value in os.environ.items() if name not in ("NPU_TARGET", "NPU_SOC")}
    added = {"ASCEND_HOME_PATH": home / "cann", "LD_LIBRARY_PATH": home / "cann/lib64", "PYTHONPATH": home / "site"}
    return Machine(home, inherited | {name: str(path) for name, path in added.items()} | {"DOUBLE_CHIP": "Ascend910B3"})
