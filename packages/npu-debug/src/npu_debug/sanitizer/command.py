"""The options `--sanitize` and `--findings` of `npu run`."""

from __future__ import annotations

import os
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Annotated

import typer

from npu_core.diagnostics import Severity
from npu_core.logs import log
from npu_debug.sanitizer import ledger
from npu_debug.sanitizer.findings import tally
from npu_debug.sanitizer.switches import FINDINGS, SANITIZE


def run_options(
    sanitize: Annotated[
        bool,
        typer.Option("--sanitize", help="Run every kernel under the sanitizer, and exit with 1 if it finds errors."),
    ] = False,
    findings: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Write the sanitizer's findings to this file, as JSON.")
    ] = None,
) -> Callable[[int], int] | None:
    sanitize, target = sanitize or SANITIZE.get(), findings or FINDINGS.get()
    if not sanitize and target is None:
        return None
    if target is not None:
        _require_writable(target)
    # The script's processes collect in a file of their own, so that an earlier run's findings never count.
    folder = tempfile.TemporaryDirectory(prefix="npu-findings-")
    collected = Path(folder.name, "findings.json")
    collected.touch()
    os.environ[FINDINGS.variable] = str(collected)
    if sanitize:
        os.environ[SANITIZE.variable] = "1"

    def finish(code: int) -> int:
        with folder:
            entries = ledger.read(collected)
        severities = [entry["severity"] for entry in entries]
        failed = sanitize and Severity.ERROR in severities
        if sanitize:
            (log.error if failed else log.info)(f"The sanitizer found {tally(severities)} in this run")
        if target is not None:
            ledger.write(target, entries)
        return 1 if failed and code >= 0 else code

    return finish


def _require_writable(path: Path) -> None:
    try:
        # Where FILE was left out, the option takes the script for it.
        if path.suffix == ".py" and path.is_file() and path.read_bytes()[:1] not in (b"", b"["):
            raise typer.BadParameter(f"{path} is a script, which would be overwritten", param_hint="--findings")
        path.parent.mkdir(parents=True, exist_ok=True)
        path.open("a").close()
    except OSError as error:
        raise typer.BadParameter(f"{path} cannot be written: {error.strerror}", param_hint="--findings") from None
