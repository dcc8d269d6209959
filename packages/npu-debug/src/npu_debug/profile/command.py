"""`npu profile`."""

from __future__ import annotations

import os
import shlex
from pathlib import Path
from typing import Annotated

import typer

from npu_core.base.inbox import Inbox
from npu_core.cli.process import exit_as
from npu_core.cli.scripts import Module, Script, Soc, require_writable, simulate_script
from npu_core.errors import NpuError
from npu_debug.profile import files, stored, summary, table
from npu_debug.profile.comparison import Comparison, compare
from npu_debug.profile.launches import INBOX, Launches
from npu_debug.profile.run import Run
from npu_debug.sanitizer.switches import CHECK

_OUTPUT = Path("npu_profile")


def profile(
    command: Script,
    output: Annotated[Path, typer.Option("-o", "--output", metavar="DIR", help="Gets the files.")] = _OUTPUT,
    top: Annotated[int, typer.Option(min=0, metavar="N", help="Show the details of the N slowest kernels.")] = 5,
    against: Annotated[Path | None, typer.Option(metavar="DIR", help="Compare with the run that wrote DIR.")] = None,
    module: Module = False,
    soc: Soc = None,
) -> None:
    """Run a script on the simulator, and show the modelled time of each kernel, operator, module and line.

    Everything after SCRIPT belongs to the script. Example:

    * `npu profile --soc Ascend910B -o out softmax.py`
    * `npu profile --against out softmax.py`
    """
    earlier = None if against is None else stored.read(against)  # It may be the folder that this run writes.
    require_writable(output, "-o")
    launches = Launches()
    inbox = Inbox(launches.receive)
    os.environ[INBOX.variable] = inbox.address
    os.environ[CHECK.variable] = "0"  # The profiler takes the first launches.
    code = simulate_script(command, module, soc)
    if (lost := inbox.close()) and code >= 0:
        raise NpuError(
            f"the counts would be wrong: the script lost {lost} of its launches while it handed them over",
            kind="RESULTS_LOST",
            hint="let the script wait for the processes that it starts, and not kill them",
        )
    if (run := launches.run()) is not None:
        comparison = None if earlier is None else compare(earlier, run, str(against))
        _print(run, top, comparison)
        files.write(run, output, shlex.join(command), comparison)
        print(
            f"\nCounts are exact. Times are modelled, not measured. Open {output / files.REPORT} for the whole report."
        )
    elif code == 0:
        raise NpuError(
            "the script ran no kernel and no operator on the npu",
            kind="NO_KERNELS",
            hint='move the model and its inputs there, with `.to("npu")`',
        )
    exit_as(code)


def _print(run: Run, top: int, comparison: Comparison | None) -> None:
    """From the details to the total, which then stays on the screen."""
    if kernels := run.kernels():
        print()
        table.print_summary(kernels)
    for label, found, _ in kernels[:top]:
        table.print_details(label, found)
    summary.print_breakdown(run)
    summary.print_totals(run)
    if comparison is not None:
        summary.print_comparison(comparison)
