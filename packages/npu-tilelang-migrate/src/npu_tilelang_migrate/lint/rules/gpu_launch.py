from __future__ import annotations

import ast
from collections.abc import Iterator

from npu_core.diagnostics import Severity
from npu_tilelang_migrate.lint.edits import with_keyword
from npu_tilelang_migrate.lint.file import LintFile
from npu_tilelang_migrate.lint.rule import Finding, Rule


class GpuLaunch(Rule):
    """A kernel for npuir is launched as on a GPU.

    With `is_npu=True`, `T.Kernel` gives the block's index and the subblock's. The compiler takes a launch without
    it, so that is a warning. It is an error if the `as` asks for the subblock all the same, where the fix adds
    `is_npu=True`, and if the kernel binds threads, which the NPU does not have.

    ```python
    with T.Kernel(4, threads=128) as bx:
        ...
    ```

    Instead:

    ```python
    with T.Kernel(4, is_npu=True) as (cid, _):
        ...
    ```
    """

    code = "NPU503"
    severity = Severity.WARNING
    has_fix = True

    def check_file(self, file: LintFile) -> Iterator[Finding]:
        for _, call in file.calls("Kernel"):
            keywords = {keyword.arg: keyword.value for keyword in call.keywords}
            is_off = isinstance(given := keywords.get("is_npu"), ast.Constant) and not given.value
            if is_off or not keywords.keys() & {"is_npu", None}:
                names = getattr(file.parents[call], "optional_vars", None)
                wants_subblock = isinstance(names, ast.Tuple) and len(names.elts) == len(call.args) + 1
                yield Finding(
                    call,
                    "this kernel for npuir is launched without `is_npu=True`",
                    "write `with T.Kernel(blocks, is_npu=True) as (cid, _)`",
                    Severity.ERROR if wants_subblock else Severity.WARNING,
                    with_keyword(call, "is_npu=True") if wants_subblock and not keywords else (),
                )
        for _, call in file.calls("thread_binding"):
            yield Finding(call, "the NPU has no threads to bind", "work on whole tiles", Severity.ERROR)
