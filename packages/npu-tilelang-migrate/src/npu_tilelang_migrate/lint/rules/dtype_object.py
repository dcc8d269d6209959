from __future__ import annotations

import ast
from collections.abc import Iterator

from npu_core.diagnostics import Severity
from npu_tilelang_migrate.lint.edits import Edit
from npu_tilelang_migrate.lint.file import LintFile
from npu_tilelang_migrate.lint.rule import Finding, Rule

_DTYPES = ("float16", "bfloat16", "float32", "int8", "int16", "int32", "int64", "uint8", "bool")


class DtypeObject(Rule):
    """A dtype is written as `T.float32`, not as a string.

    In npuir, dtypes are strings, and `T.float32` is a function that makes a value. The fix applies to a dtype that is
    given to a buffer, or assigned to a variable that is used for nothing else.

    ```python
    q = T.alloc_shared((64, 64), T.float32)
    ```

    Instead:

    ```python
    q = T.alloc_shared((64, 64), "float32")
    ```
    """

    code = "NPU506"
    severity = Severity.WARNING
    has_fix = True

    def check_file(self, file: LintFile) -> Iterator[Finding]:
        for name, node in file.names(*_DTYPES):
            match file.parents[node]:
                case ast.Assign([ast.Name(variable)]):
                    uses = (use for use in file.nodes if isinstance(use, ast.Name) and use.id == variable)
                    can_fix = all(isinstance(use.ctx, ast.Store) or _is_given(file, use) for use in uses)
                case ast.arguments():
                    can_fix = False
                case _ if _is_given(file, node):
                    can_fix = True
                case _:
                    continue
            fix = [Edit.replace(node, f'"{name}"')] if can_fix else []
            yield Finding(node, f"`T.{name}` is used as a dtype", f'write "{name}"', fix=fix)


def _is_given(file: LintFile, node: ast.expr) -> bool:
    """Whether it is an argument of a `T.*` call, or in the brackets of `T.Tensor[...]`."""
    holder = file.parents[node]
    holder = file.parents[holder] if isinstance(holder, ast.keyword | ast.Tuple) else holder
    taker = holder.func if isinstance(holder, ast.Call) else holder.value if isinstance(holder, ast.Subscript) else None
    return taker is not node and bool(file.spelling.name(taker))
