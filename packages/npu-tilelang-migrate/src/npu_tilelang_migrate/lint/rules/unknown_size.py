from __future__ import annotations

import ast
from collections.abc import Iterator

from npu_core.diagnostics import Severity
from npu_tilelang_migrate import model as m
from npu_tilelang_migrate.lint.analysis.steps import origins
from npu_tilelang_migrate.lint.kernel import LintKernel
from npu_tilelang_migrate.lint.rule import NPU_DIALECTS, Finding, Rule


class UnknownSize(Rule):
    """A size or a dtype is not known, so the checks that need it were left out.

    Values come from defaults, from the calls in the file and from `--arg NAME=VALUE`. None is guessed. One call that
    gives them all is enough.
    """

    code = "NPU002"
    severity = Severity.NOTE
    dialects = NPU_DIALECTS

    def check(self, kernel: LintKernel) -> Iterator[Finding]:
        names = min(map(_unknowns, kernel.file.builds_of[kernel.node]), key=len)
        if names:
            flags = " ".join(f"--arg {name}=..." for name in names if name.isidentifier())
            yield Finding(
                kernel.node,
                f"{', '.join(f'`{name}`' for name in names)} {'is' if len(names) == 1 else 'are'} not known, "
                f"so the memory use, alignment and bounds of `{kernel.node.name}` are not fully checked",
                f"call it in the file, or pass {flags}" if flags else "make it a parameter, and pass --arg NAME=VALUE",
            )


def _unknowns(kernel: LintKernel) -> list[str]:
    buffers = [*(param for param in kernel.model.params if isinstance(param, m.Buffer)), *kernel.homes]
    sizes = [[buffer.shape for buffer in buffers], [launch.grid for launch in kernel.launches]]
    names = [part.name for part in origins(sizes) if isinstance(part, m.Unknown)]
    for buffer in buffers:
        if buffer.dtype == "handle" and buffer.node is not None:
            written = (node.id for node in ast.walk(buffer.node) if isinstance(node, ast.Name))
            unknown = [name for name in written if isinstance(kernel.build.source.environment.get(name), m.Unknown)]
            names += unknown[-1:] or [f"the dtype of {buffer.name}"]
    return list(dict.fromkeys(names))
