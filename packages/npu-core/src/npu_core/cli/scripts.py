"""What the commands that run a user's script have in common."""

from __future__ import annotations

import os
import sys
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated

import typer

from npu_core import chips, plugins, settings
from npu_core.cli import process
from npu_core.standins import finder, offers, switch

Script = Annotated[list[str], typer.Argument(metavar="SCRIPT [ARGS]...", help="The script and its arguments.")]
"""In a command that has a parameter of this type, all that follows the script belongs to the script."""
Module = Annotated[bool, typer.Option("-m", help="SCRIPT is a module, as with `python -m`.")]
Soc = Annotated[
    str | None, typer.Option(metavar="CHIP", help="The chip, in place of `NPU_SOC`.", autocompletion=chips.known_names)
]


def target_names() -> list[str]:
    return plugins.manager().collect("npu_targets")


def prepare(script: list[str], is_module: bool, soc: str | None) -> tuple[list[str], Mapping[str, str]]:
    """Check the settings, and give the command and the environment that run a script with the stand-ins."""
    if soc is not None:
        os.environ[settings.SOC.variable] = chips.find_chip(soc, "--soc").name
    offers.check_configuration()
    standins = offers.offered()
    if not offers.is_simulated():
        standins = {name: package for name, package in standins.items() if name not in finder.DEVICE_NAMES}
    return [sys.executable, *(["-m"] if is_module else []), *script], switch.run_environment(standins)


def simulate_script(script: list[str], is_module: bool = False, soc: str | None = None) -> int:
    """Run a script on the simulator, as `npu run` would. The result is its exit code, or minus a signal."""
    if (present := settings.SOC.detect()) is not None and not settings.SOC.is_set():
        os.environ[settings.SOC.variable] = present
    os.environ[settings.TARGET.variable] = "sim"
    return process.supervise(*prepare(script, is_module, soc))


def require_writable(folder: Path, option: str) -> None:
    """Make the folder that an option names, before the work that is to fill it."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        raise typer.BadParameter(f"{folder} cannot be written: {error.strerror}", param_hint=option) from None
