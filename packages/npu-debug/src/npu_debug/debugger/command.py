"""The options `--break`, `--pdb` and `--trap-nan` of `npu run`."""

from __future__ import annotations

import ast
import os
from pathlib import Path
from typing import Annotated

import typer

from npu_debug.debugger.switches import BREAK, PDB, TRAP_NAN, Line, as_setting


def run_options(
    breaks: Annotated[
        list[str] | None,
        typer.Option(
            "--break",
            metavar="FILE:LINE",
            help="Stop in pdb before this line of a kernel. A condition may follow: `add.py:12,core==3`.",
        ),
    ] = None,
    pdb: Annotated[bool, typer.Option("--pdb", help="After a kernel's fault, stop in pdb at its line.")] = False,
    trap_nan: Annotated[
        bool, typer.Option("--trap-nan", help="Name the instruction that makes a NaN or an infinity in an output.")
    ] = False,
) -> None:
    if breaks:
        os.environ[BREAK.variable] = as_setting([_checked(text) for text in breaks])
    if pdb:
        os.environ[PDB.variable] = "1"
    if trap_nan:
        os.environ[TRAP_NAN.variable] = "1"


def _checked(text: str) -> Line:
    def refusal(reason: str) -> typer.BadParameter:
        return typer.BadParameter(reason, param_hint="--break")

    try:
        line = Line.parse(text)
    except ValueError:
        raise refusal(f"{text!r} is not FILE:LINE or FILE:LINE,CONDITION") from None
    try:
        lines = Path(line.file).read_bytes().splitlines()
    except OSError as error:
        raise refusal(f"{line.file} cannot be read: {error.strerror}") from None
    if line.number > len(lines):
        raise refusal(f"{line.file} has only {len(lines)} lines")
    if lines[line.number - 1].strip()[:1] in (b"", b"#"):
        raise refusal(f"line {line.number} of {line.file} is blank or a comment")
    try:
        ast.parse(line.condition or "True", mode="eval")
    except SyntaxError as error:
        raise refusal(f"the condition {line.condition!r} is no Python expression: {error.msg}") from None
    return line
