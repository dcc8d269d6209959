"""Puts `npu` together from the commands that plugins offer."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator
from typing import Annotated, Any, get_type_hints

import typer

from npu_core import __version__, plugins
from npu_core.cli import run
from npu_core.cli.scripts import Script
from npu_core.errors import NpuError
from npu_core.logs import log

RUN_OPTIONS = "run:options"
"""A function offered under this name adds its parameters to `npu run`: see `run.with_options`."""


def main() -> None:
    try:
        _assemble()(prog_name="npu")
    except NpuError as error:
        print(error, file=sys.stderr)
        sys.exit(1)


def _assemble() -> typer.Typer:
    app = typer.Typer(
        no_args_is_help=True,
        pretty_exceptions_enable=False,
        rich_markup_mode="markdown",
        context_settings={"help_option_names": ["-h", "--help"]},
    )
    app.callback()(_npu)
    offers = list(_offers())
    # The built-in commands come first, so a plugin's command of the same name replaces one.
    for name, command in dict(offers).items():
        if name == "run":
            extended = run.with_options(command, [function for key, function in offers if key == RUN_OPTIONS])
            app.command(name, context_settings={"allow_interspersed_args": False})(extended)
        elif isinstance(command, typer.Typer):
            app.add_typer(command, name=name)
        elif name != RUN_OPTIONS:
            app.command(name, context_settings={"allow_interspersed_args": not _takes_script(command)})(command)
    return app


def _takes_script(command: Callable[..., Any]) -> bool:
    return Script in get_type_hints(command, include_extras=True).values()


def _offers() -> Iterator[tuple[str, Any]]:
    for plugin, offer in plugins.manager().offers("npu_commands"):
        match offer:
            case (str(name), command) if callable(command):
                yield name, command
            case _:
                log.warning(f"A command of plugin {plugin!r} is skipped: it is no pair of a name and a function")


def _show_version(asked: bool) -> None:
    if asked:
        print(f"npu {__version__}")
        raise typer.Exit


def _npu(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version and exit.")
    ] = False,
) -> None:
    """Compile, run and check kernels for Ascend NPUs, with or without a chip.

    Start with `npu run script.py`. If that fails, `npu doctor` checks the machine.
    """
