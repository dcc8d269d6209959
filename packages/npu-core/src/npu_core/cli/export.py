"""The half of `npu compile` that runs in the script's processes: it writes each kernel for the other target."""

from __future__ import annotations

import hashlib
import json
import shutil
import time
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

from npu_core import ir, pipeline, settings
from npu_core.diagnostics import Severity
from npu_core.errors import CompileError, InvalidKernelError, NotCheckedError, NpuError
from npu_core.files import write_whole

IR_FILE = "kernel.ir"
_RECORD = "record.json"
_FILES = "files"


@dataclass
class Record:
    """What became of one kernel."""

    kernel: str
    chip: str
    result: str = "failed"
    """`written`, `accepted`, `not checked`, `rejected` or `failed`."""
    diagnostics: list[dict[str, Any]] = field(default_factory=list)
    rendered: str = ""
    started: int = field(default_factory=time.time_ns)


def export(kernel: ir.Kernel, options: pipeline.Options, target: str, staging: Path) -> None:
    """Nothing that the target says is raised: the script goes on, and the command reports it at the end."""
    options = replace(options, target=target, source_comments=True)
    text = ir.to_text(kernel)
    folder = staging / hashlib.sha256(repr((text, options)).encode()).hexdigest()
    try:
        (folder / _FILES).mkdir(parents=True)
    except FileExistsError:
        return
    record = Record(kernel.name, options.chip.name)
    (folder / _FILES / IR_FILE).write_text(text, encoding="utf-8")
    _save(record, folder)  # Should the process die here, the kernel still counts as failed.
    try:
        _write(kernel, options, folder / _FILES, record)
    except NpuError as error:
        diagnostic = error.diagnostic
        if isinstance(error, NotCheckedError):
            record.result, diagnostic = "not checked", replace(diagnostic, severity=Severity.WARNING)
        elif isinstance(error, CompileError | InvalidKernelError):
            diagnostic = error.at(kernel.location).diagnostic
        record.diagnostics, record.rendered = [diagnostic.to_json()], diagnostic.render()
    _save(record, folder)


def collect(staging: Path) -> list[tuple[Record, Path]]:
    """Each kernel's record and the folder with its files, in the order in which the script built them."""
    found = [(Record(**json.loads(path.read_text())), path.with_name(_FILES)) for path in staging.glob(f"*/{_RECORD}")]
    return sorted(found, key=lambda pair: pair[0].started)


def _write(kernel: ir.Kernel, options: pipeline.Options, folder: Path, record: Record) -> None:
    lowered = pipeline.lower(kernel, options)
    for name, text in pipeline.generate(lowered, options).files.items():
        (folder / name).write_text(text, encoding="utf-8")
    if not settings.COMPILE_CHECK.get():
        record.result = "written"
        return
    try:
        shutil.copy(pipeline.compile_lowered(lowered, options).library, folder)
    except CompileError:
        record.result = "rejected"
        raise
    record.result = "accepted"


def _save(record: Record, folder: Path) -> None:
    write_whole({folder / _RECORD: json.dumps(asdict(record))})
