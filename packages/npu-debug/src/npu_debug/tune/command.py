"""`npu tune`."""

from __future__ import annotations

import dataclasses
import json
import os
from typing import Annotated

import typer

from npu_core import settings
from npu_core.cli.process import exit_as
from npu_core.cli.scripts import Script, Soc, simulate_script
from npu_debug.sanitizer.switches import CHECK
from npu_debug.tune.params import ScriptText
from npu_debug.tune.records import Request


def tune(
    command: Script,
    param: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME=A,B,C",
            help="Values for a constant, a default or an argument in the script. Several make a product.",
        ),
    ] = None,
    tolerance: Annotated[
        float | None,
        typer.Option(min=0, metavar="SHARE", help="How far float results may differ. The default is by their dtype."),
    ] = None,
    allow_fewer_bytes: Annotated[
        bool, typer.Option("--allow-fewer-bytes", help="Keep configurations that touch less of their tensors.")
    ] = False,
    timeout: Annotated[
        float | None,
        typer.Option(min=0, metavar="SECONDS", help="The limit on one run. The default follows the first run's time."),
    ] = None,
    soc: Soc = None,
) -> None:
    """Try each configuration of a script's autotuners, or of `--param`, and rank them by modelled time.

    Those that do not fit, get an error from the sanitizer or change the result are dropped. The script's file is
    never changed. Everything after SCRIPT belongs to the script. Examples:

    * `npu tune matmul.py`
    * `npu tune --param ROWS=4,8,16 --param block_dim=8,32 softmax.py`
    """
    request = Request(command, param or [], tolerance, allow_fewer_bytes, timeout)
    ScriptText(command[0]).params(request.params)  # A mistake in them is told before torch starts.
    os.environ[CHECK.variable] = "1"
    os.environ[settings.THREADS.variable] = "1"  # Atomic adds then come in the same order in each run.
    # With -P, no file in the current folder can hide a module that the tuner imports.
    exit_as(simulate_script(["-P", "-m", __package__, json.dumps(dataclasses.asdict(request))], soc=soc))
