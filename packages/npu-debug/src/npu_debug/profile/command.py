"""`npu profile`."""

from __future__ import annotations

import json
import os
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

import typer

from npu_core.commands import Module, Script, Soc, exit_as, require_writable, simulate_script
from npu_core.errors import NpuError
from npu_debug.profile import spool, table
from npu_debug.profile.memory_map import memory_map
from npu_debug.profile.plugin import SPOOL
from npu_debug.profile.records import Profile
from npu_debug.profile.trace import trace

FORMAT_VERSION = 1
_OUTPUT = Path("npu_profile")


def profile(
    command: Script,
    output: Annotated[Path, typer.Option("-o", "--output", metavar="DIR", help="Gets the files.")] = _OUTPUT,
    top: Annotated[int, typer.Option(min=0, metavar="N", help="Show the details of the N slowest kernels.")] = 5,
    module: Module = False,
    soc: Soc = None,
) -> None:
    """Run a script on the simulator, and show each kernel's traffic, cores, memory and modelled time.

    Everything after SCRIPT belongs to the script. Example:

    * `npu profile --soc Ascend910B -o out softmax.py`
    """
    require_writable(output, "-o")
    with tempfile.TemporaryDirectory(prefix="npu-profile-") as folder:
        os.environ[SPOOL.variable] = folder
        code = simulate_script(command, module, soc)
        profiles = spool.collect(Path(folder))
    if profiles:
        print()
        table.print_summary(profiles)
        for found, _ in profiles[:top]:
            table.print_details(found)
        _write(profiles, output)
        print(f"\nCounts are exact. Times are modelled, not measured. The trace and the memory map are in {output}")
    elif code == 0:
        raise NpuError(
            "the script launched no kernel that can be profiled",
            kind="NO_KERNELS",
            hint="eager operators are not kernels: use torch.compile, PyPTO Pro or TileLang",
        )
    exit_as(code)


def _write(profiles: Sequence[tuple[Profile, int]], folder: Path) -> None:
    kernels = [
        {name: value for name, value in found.to_json().items() if not name.startswith("events")}
        | {"launches": launches, "modelled_us": found.microseconds(found.modelled_cycles)}
        | {"modelled_bottleneck": found.modelled_bottleneck}
        for found, launches in profiles
    ]
    files = {
        "profile.json": json.dumps({"version": FORMAT_VERSION, "kernels": kernels}, indent=1),
        "trace.json": json.dumps(trace([found for found, _ in profiles])),
        "memory.svg": memory_map([found for found, _ in profiles]),
    }
    for name, text in files.items():
        try:
            (folder / name).write_text(text + "\n", encoding="utf-8")
        except OSError as error:
            raise NpuError(f"{folder / name} cannot be written: {error.strerror}", kind="FILE") from None
