"""`npu replay`."""

from __future__ import annotations

import math
from pathlib import Path
from typing import Annotated

import typer

_DEFAULT_FOLDER = "aicore_error_debug"


def replay(
    path: Annotated[
        Path, typer.Option("-p", metavar="DUMP_DIR", help="`extra-info/data-dump/<device>`, or one `dump.json`.")
    ],
    device: Annotated[
        int | None, typer.Option("-d", metavar="ID", min=0, help="The device, in place of the folder's name.")
    ] = None,
    output: Annotated[
        Path | None,
        typer.Option("-out", metavar="DIR", help=f"Where the reports go. By default `DUMP_DIR/{_DEFAULT_FOLDER}`."),
    ] = None,
    seconds: Annotated[float, typer.Option("-t", metavar="SECONDS", help="The time limit of one run.")] = 600,
    trust_headers: Annotated[
        bool, typer.Option("--trust-headers", help="Also build the C++ headers in the dump, which can run any code.")
    ] = False,
    pdb: Annotated[bool, typer.Option("--pdb", help="Stop in pdb at the faulting line, and write no reports.")] = False,
) -> None:
    """Reproduce an AIC Error from its dump, and find its source line. Exits with 1 if the kernel faults again.

    It builds the kernel anew from the dump's IR, and none of the dump's C++, libraries or Python. Examples:

    * `npu replay -p work/extra-info/data-dump/0`
    * `npu replay -p work -d 1 -out report -t 60`
    """
    if not 0 < seconds < math.inf:
        raise typer.BadParameter("it must be a number of seconds above 0", param_hint="-t")

    from npu_core import dumps
    from npu_debug.replay.reproduce import reproduce
    from npu_debug.replay.script import SCRIPT

    dump = dumps.read(path, device=device)
    if pdb:
        from npu_debug.replay.debugging import replay_in_pdb

        if not replay_in_pdb(dump, seconds, trust_headers):
            raise typer.Exit(1)
        print("The kernel ran to its end on the simulator, so there is no fault to stop at.")
        return
    folder = (output or (path if path.is_dir() else path.parent) / _DEFAULT_FOLDER).absolute()
    if output is None and folder.is_symlink():  # It came with the dump, and may lead to anybody's files.
        raise dumps.DumpError(f"{folder} is a link", kind="DUMP_NOT_WRITTEN", hint="name another folder with -out")
    reports, is_clean = reproduce(dump, dump.device if device is None else device, folder, seconds, trust_headers)
    print("\n".join(reports.values()))
    print(f"Wrote {', '.join([SCRIPT, *(report.name for report in reports)])} to {folder}")
    raise typer.Exit(0 if is_clean else 1)
