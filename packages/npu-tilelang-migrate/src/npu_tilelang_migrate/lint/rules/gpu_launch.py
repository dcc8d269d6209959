from __future__ import annotations

import ast
from collections.abc import Iterator

from npu_tilelang_migrate.lint.edits import with_keyword
from npu_tilelang_migrate.lint.file import LintFile
from npu_tilelang_migrate.lint.rule import Finding, Rule


class GpuLaunch(Rule):
    """A kernel for npuir is launched as on a GPU.

    `T.Kernel` needs `is_npu=True`, and then gives the block's index and the subblock's. The NPU has no threads to
    bind. The fix adds `is_npu=True` where the `as` already has both names.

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
    has_fix = True

    def check_file(self, file: LintFile) -> Iterator[Finding]:
        for _, call in file.calls("Kernel"):
            keywords = {keyword.arg: keyword.value for keyword in call.keywords}
            is_off = isinstance(given := keywords.get("is_npu"), ast.Constant) and not given.value
            if is_off or not keywords.keys() & {"is_npu", None}:
                names = getattr(file.parents[call], "optional_vars", None)
                is_ready = not keywords and isinstance(names, ast.Tuple) and len(names.elts) == len(call.args) + 1
                yield Finding(
                    call,
                    "a kernel for npuir needs `is_npu=True`",
                    "write `with T.Kernel(blocks, is_npu=True) as (cid, _)`",
                    fix=with_keyword(call, "is_npu=True") if is_ready else (),
                )
        for _, call in file.calls("thread_binding"):
            yield Finding(call, "the NPU has no threads to bind", "work on whole tiles")
