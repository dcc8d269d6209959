"""Makes a Python for aarch64 that an x86-64 host runs under qemu, with npu-core, pytest and a cross compiler.

    python tools/emulated_arm.py FOLDER

FOLDER/emulated/python then behaves as `python` does on an Arm server. It takes 5 GB, most of it torch.
"""

from __future__ import annotations

import os
import shlex
import shutil
import subprocess
import sys
import tomllib
from importlib import metadata
from pathlib import Path

CORE = Path(__file__).resolve().parents[1] / "packages" / "npu-core"
TRIPLE = "aarch64-linux-gnu"
NEEDED = {f"{TRIPLE}-g++": "apt install g++-aarch64-linux-gnu", "qemu-aarch64": "apt install qemu-user"}
NEEDED |= {"micromamba": "see https://mamba.readthedocs.io"}
VERSION = "3.11"
WHEEL_TAGS = ["manylinux2014_aarch64", *(f"manylinux_2_{glibc}_aarch64" for glibc in range(18, 29))]

# Like the Kunpeng 920 of Ascend servers, this one has NEON and no SVE.
CPU, ARCH, MAIN_ID = "neoverse-n1", "armv8.2-a", "0x00000000414fd0c1"
CPU_INFO = (
    "Features\t: fp asimd\nCPU implementer\t: 0x41\nCPU architecture: 8\n"
    "CPU variant\t: 0x4\nCPU part\t: 0xd0c\nCPU revision\t: 1\n"
)


def install(folder: Path) -> None:
    """The host's own installers unpack the packages, many times faster than they would under qemu."""
    library = folder / "lib" / f"python{VERSION}" / "site-packages"
    pip = [sys.executable, "-m", "pip", "install", "--quiet", "--target", str(library)]
    if not (folder / "conda-meta").exists():
        create = ["micromamba", "create", "--quiet", "--yes", "--platform", "linux-aarch64", "--prefix", str(folder)]
        subprocess.run([*create, "--channel", "conda-forge", f"python={VERSION}"], check=True)
    if not (library / "torch").exists():
        wanted = tomllib.loads((CORE / "pyproject.toml").read_text())["project"]["dependencies"]
        wanted.append(f"torch=={metadata.version('torch').partition('+')[0]}")  # The release of `.venv`.
        wheels = ["--only-binary=:all:", f"--python-version={VERSION}", *(f"--platform={tag}" for tag in WHEEL_TAGS)]
        subprocess.run([*pip, "--no-compile", *wheels, *wanted, "pytest", "hypothesis"], check=True)
    subprocess.run([*pip, "--upgrade", "--no-deps", "--no-build-isolation", "--editable", CORE], check=True)


def describe_machine(root: Path) -> None:
    """qemu looks under `root` before it opens a path. torch crashes on the host's description of its x86 cores."""
    write(root / "proc/cpuinfo", "".join(f"processor\t: {core}\n{CPU_INFO}\n" for core in range(os.cpu_count() or 1)))
    write(root / "sys/devices/system/cpu/cpu0/regs/identification/midr_el1", f"{MAIN_ID}\n")
    (root / "lib").unlink(missing_ok=True)
    (root / "lib").symlink_to(f"/usr/{TRIPLE}/lib")


def write_programs(folder: Path, root: Path) -> None:
    programs, python = folder / "emulated", folder / "bin" / f"python{VERSION}"
    scripts = {
        # With -0, sys.executable is this script, so the processes that tests start are emulated too.
        "python": f'export PATH={shlex.quote(str(programs))}:"$PATH" PYTHONHOME={shlex.quote(str(folder))}\n'
        "unset PYTHONDONTWRITEBYTECODE\n"
        f'exec qemu-aarch64 -cpu {CPU} -L {shlex.quote(str(root))} -0 "$0" {shlex.quote(str(python))} "$@"',
        "g++": f'exec {TRIPLE}-g++ "${{@/#-march=native/-march={ARCH}}}"',
    }
    for name, script in scripts.items():
        write(programs / name, f"#!/bin/bash\n{script}\n")
        (programs / name).chmod(0o755)


def write(path: Path, text: str) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)


def main(folder: Path) -> None:
    if missing := [f"{tool} was not found: {remedy}" for tool, remedy in NEEDED.items() if not shutil.which(tool)]:
        sys.exit("\n".join(missing))
    install(folder)
    describe_machine(folder / "machine")
    write_programs(folder, folder / "machine")


if __name__ == "__main__":
    main(Path(sys.argv[1]).absolute())
