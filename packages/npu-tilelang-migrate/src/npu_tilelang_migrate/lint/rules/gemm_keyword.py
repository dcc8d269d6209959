from __future__ import annotations

from collections.abc import Iterator

from npu_tilelang_migrate.lint.edits import Edit, start_of
from npu_tilelang_migrate.lint.file import LintFile
from npu_tilelang_migrate.lint.rule import Finding, Rule

_RENAMED = {"clear_accum": "initC", "transpose_A": "a_transpose", "transpose_B": "b_transpose"}


class GemmKeyword(Rule):
    """`T.gemm` is given a keyword of the GPU's.

    `clear_accum` is `initC` here, and `transpose_A` and `transpose_B` are `a_transpose` and `b_transpose`.

    ```python
    T.gemm(a, b, x, transpose_B=True, clear_accum=True)
    ```

    Instead:

    ```python
    T.gemm(a, b, x, b_transpose=True, initC=True)
    ```
    """

    code = "NPU509"
    has_fix = True

    def check_file(self, file: LintFile) -> Iterator[Finding]:
        for name, call in file.calls("gemm", "npuir_dot"):
            for keyword in call.keywords:
                if keyword.arg in _RENAMED:
                    new, (line, offset) = _RENAMED[keyword.arg], start_of(keyword)
                    edit = Edit((line, offset), (line, offset + len(keyword.arg)), new)
                    fix = [] if any(other.arg == new for other in call.keywords) else [edit]
                    yield Finding(keyword, f"npuir's `T.{name}` has no `{keyword.arg}`", f"use `{new}`", fix=fix)
