"""The command line of `npu migrate`. Every `npu` command imports this file, so the migrator is imported only to run."""

from __future__ import annotations

import enum
import shutil
import sys
from pathlib import Path
from typing import Annotated

import typer


class Bfloat16(enum.StrEnum):
    KEEP = "keep"
    FLOAT16 = "float16"


class Format(enum.StrEnum):
    TEXT = "text"
    JSON = "json"


def migrate(
    paths: Annotated[
        list[Path], typer.Argument(metavar="PATH...", exists=True, readable=False, help="Files or folders.")
    ],
    output: Annotated[
        Path | None, typer.Option("-o", "--output", metavar="DIR", file_okay=False, help="In place of `npu/`.")
    ] = None,
    verify: Annotated[bool, typer.Option("--verify", help="Run the original and the port, and compare.")] = False,
    inputs: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE", exists=True, dir_okay=False, help="Inputs for `--verify`: .py, .pt or .safetensors."
        ),
    ] = None,
    tests: Annotated[
        list[Path] | None,
        typer.Option(metavar="PATH", exists=True, help="pytest files whose launches give `--verify` its inputs."),
    ] = None,
    arg: Annotated[list[str] | None, typer.Option(metavar="NAME=VALUE", help="Give a size or a dtype.")] = None,
    bf16: Annotated[Bfloat16, typer.Option(help="What becomes of bfloat16.")] = Bfloat16.KEEP,
    force: Annotated[bool, typer.Option("--force", help="Overwrite files that are there.")] = False,
    form: Annotated[Format, typer.Option("--format", help="Print a report, or the findings as JSON.")] = Format.TEXT,
) -> None:
    """Port GPU TileLang files and packages to the NPU. Only `--verify` runs them.

    Examples:

    * `npu migrate gpu/ -o npu/`
    * `npu migrate softmax.py --verify --arg N=4096`
    * `npu migrate my_package/ --verify --tests tests/`
    """
    from npu_core.base.torch_versions import supported_torch
    from npu_tilelang_migrate.host import parse_arguments
    from npu_tilelang_migrate.migrate import batch, report
    from npu_tilelang_migrate.migrate.jobs import find_jobs, find_tests
    from npu_tilelang_migrate.migrate.outcome import Request

    if (inputs is not None or tests) and not verify:
        raise typer.BadParameter("it is for `--verify`", param_hint="--tests" if tests else "--inputs")
    if inputs is not None and tests:
        raise typer.BadParameter("it cannot be combined with `--inputs`", param_hint="--tests")
    if tests and not find_tests(tests, ()):
        raise typer.BadParameter("no file there is named test_*.py or *_test.py", param_hint="--tests")
    if inputs is not None and inputs.suffix not in (".py", ".pt", ".safetensors"):
        raise typer.BadParameter("name a .py, .pt or .safetensors file", param_hint="--inputs")
    if verify:
        supported_torch()  # Otherwise each kernel's worker would report it.
    try:
        request = Request(parse_arguments(arg or ()), bf16 is Bfloat16.FLOAT16, force, verify, inputs, tests or ())
        jobs = find_jobs(paths, output)
    except ValueError as error:
        raise typer.BadParameter(str(error)) from None
    outcomes = []
    for outcome in batch.run(jobs, request):
        outcomes.append(outcome)
        if form is Format.TEXT and (section := report.of_file(outcome)):
            print((_blank_line() if verify else "") + section, end="", flush=True)
    print(report.summary(outcomes) if form is Format.TEXT else report.as_json(outcomes))
    if any(outcome.failed for outcome in outcomes) or not any(outcome.kernels for outcome in outcomes):
        raise typer.Exit(1)


def _blank_line() -> str:
    """What wipes the progress bar off a terminal's last line, so that a report can start there."""
    return f"\r{' ' * (shutil.get_terminal_size().columns - 1)}\r" if sys.stdout.isatty() else ""
