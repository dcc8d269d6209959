"""Runs Huawei's compiler, from the package ascendnpu-ir, and brings its errors back to the user's line."""

from __future__ import annotations

import functools
import math
import mmap
import os
import re
import subprocess
from collections.abc import Iterator
from importlib import metadata
from pathlib import Path

from npu_core.base import children
from npu_core.chips import Arch, Chip
from npu_core.diagnostics import Location
from npu_core.errors import CompileError, CompilerNotFoundError, NotCheckedError
from npu_core.pipeline import Sources
from npu_core.targets.npuir.memory import SPACES
from npu_core.targets.npuir.text import loc_suffix

SOURCE = "kernel.mlir"
RESULT = "kernel.planned.mlir"
"""The kernel with the vendor's addresses, sync and library calls: all that `hivmc` from CANN still needs."""
DISTRIBUTION = "ascendnpu-ir"
INSTALL_HINT = f"install the extra `vendor`: pip install '{DISTRIBUTION}>=1.2,<1.3'"

_PIPELINE = "--optimize-hivm-pipeline=enable-auto-multi-buffer=true disable-hivm-tensor-compile=true"
_TIMEOUT_SECONDS = 300
_PLACE = r' loc\("(.*)":(\d+):(\d+)\)$'


class RejectedError(CompileError):
    """The vendor's compiler refused a kernel."""

    kind = "VENDOR_REJECTED"


def version() -> str | None:
    """The version of ascendnpu-ir, or None if it is not installed."""
    try:
        return metadata.version(DISTRIBUTION)
    except metadata.PackageNotFoundError:
        return None


def identity() -> str:
    return f"{DISTRIBUTION} {version()} {_PIPELINE}"


def program() -> Path:
    if version() is None:
        raise CompilerNotFoundError(f"{DISTRIBUTION}, Huawei's compiler, is not installed", hint=INSTALL_HINT)
    path = _installed("bin/bishengir-opt")
    if not os.access(path, os.X_OK):
        raise CompilerNotFoundError(f"{path} is missing or cannot be run", hint=f"reinstall {DISTRIBUTION}")
    return path


def compile_module(sources: Sources, chip: Chip, folder: Path, seconds: int | None = None) -> None:
    """Verify `SOURCE`, plan its memory, insert its sync and lower it to library calls, into `RESULT`."""
    if chip.arch is not Arch.A3:
        raise NotCheckedError(
            f"{DISTRIBUTION} cannot judge kernels for the {chip.name}: it accepts calls that its library lacks",
            hint="check for the Ascend910B or the Ascend910_93",
        )
    command = [str(program()), SOURCE, f"--hacc-append-device-spec=target={chip.name}", _PIPELINE, "-o", RESULT]
    command += ["--mlir-disable-threading", "--mlir-print-debuginfo", "--mlir-print-local-scope"]
    seconds = seconds or _TIMEOUT_SECONDS
    try:
        done = children.run(command, cwd=folder, timeout=seconds)
    except subprocess.TimeoutExpired:
        raise NotCheckedError(f"{DISTRIBUTION} did not finish in {seconds} s") from None
    except OSError as error:
        raise CompilerNotFoundError(
            f"{command[0]} does not run: {error.strerror}", hint=f"reinstall {DISTRIBUTION}"
        ) from None
    # Some passes report an error and go on.
    if done.returncode != 0 or re.search(r"\berror: ", done.stderr):
        reason, line = _first_error(done, sources.files[SOURCE])
    else:
        reason, line = next(_unimplemented((folder / RESULT).read_text(encoding="utf-8")), ("", ""))
    if reason:
        raise RejectedError(
            f"{DISTRIBUTION} {version()} rejects the kernel for the {chip.name}: {reason}",
            hint="use smaller tiles" if "overflow" in reason else "",
            location=_location(line, sources),
        )


def _installed(name: str) -> Path:
    return Path(str(metadata.distribution(DISTRIBUTION).locate_file(f"ascendnpuir/{name}")))


def _first_error(done: subprocess.CompletedProcess[str], source: str) -> tuple[str, str]:
    """What the compiler says, and a line of MLIR whose `loc` is the place."""
    found = re.search(r"^(.*):(\d+):(\d+): error: (.*)", done.stderr, re.MULTILINE)
    if found is None:
        said = re.search(r"(?:error|ERROR): (.*)", done.stderr)
        return said[1].strip() if said else f"it ended with the code {done.returncode} and no message", ""
    file, row, column, reason = found.groups()
    if overflow := re.match(r"(\w+) overflow, requires (\d+) bits while (\d+) bits", reason):
        space = next((space for space, name in SPACES.items() if name == overflow[1]), None)
        needed, available = int(overflow[2]) // 8, int(overflow[3]) // 8
        reason = f"{space.name if space else overflow[1]} overflow: it needs {needed} bytes, and there are {available}"
        allocations = re.findall(rf".*memref\.alloc\(\).*#{space}>.*", source)
        return reason, max(allocations, key=_bits, default="")
    if file != SOURCE:
        return reason, loc_suffix(Location(file, int(row), int(column) - 1))
    # Operations that only work out operands have no `loc`. The next one that has is their user.
    return reason, next((line for line in source.splitlines()[int(row) - 1 :] if re.search(_PLACE, line)), "")


def _bits(allocation: str) -> int:
    type = allocation.partition("memref<")[2].partition(",")[0]
    return math.prod(map(int, re.findall(r"\d+", type)))


def _unimplemented(planned: str) -> Iterator[tuple[str, str]]:
    """The compiler exits with 0 when an operation has no library function, and only the link would fail."""
    declared = set(re.findall(r"func\.func private @(\w+)", planned))
    for line in planned.splitlines():
        if left := re.search(r"\bhivm\.hir\.(v\w+|load|store|copy|nd2nz|mmadL1|fixpipe) ", line):
            yield f"it has no implementation of `{left[1]}`", line
        elif (call := re.search(r"\bcall @(\w+)", line)) and call[1] in declared and not _is_in_library(call[1]):
            yield f"its library has no function `{call[1]}`", line


@functools.cache
def _is_in_library(function: str) -> bool:
    """Bitcode keeps its symbols as plain text at its end, one straight after the other."""
    # The calls that set debugging up already have the prefix.
    symbol = f"_mlir_ciface_{function.removeprefix('_mlir_ciface_')}".encode()
    for path in sorted(_installed("lib").glob("meta_op.*c220.bc")):
        with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as bitcode:
            if bitcode.rfind(symbol) >= 0:
                return True
    return False


def _location(line: str, sources: Sources) -> Location | None:
    place = re.search(_PLACE, line)
    if place is None:
        return None
    places = (site.location for site in sources.sites if site.location is not None)
    whole = next((location for location in places if loc_suffix(location) == place[0]), None)
    return whole or Location(place[1], int(place[2]), int(place[3]) - 1)
