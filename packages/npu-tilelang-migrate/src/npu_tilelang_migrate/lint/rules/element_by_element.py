from __future__ import annotations

from collections.abc import Iterator

from npu_core.diagnostics import Severity
from npu_tilelang_migrate import model as m
from npu_tilelang_migrate.lint.analysis.steps import origins, tensor_indices
from npu_tilelang_migrate.lint.kernel import LintKernel
from npu_tilelang_migrate.lint.rule import NPU_DIALECTS, Finding, Rule


class ElementByElement(Rule):
    """Each block of the grid works on a single element.

    The vector unit handles 256 bytes in a step, and a transfer has a fixed cost whatever its size. Give each block
    a tile: 64 by 64 for a matrix, and 256 or 512 elements for a vector.

    ```python
    x = T.alloc_shared((1,), "float32")
    T.copy(X[cid // N, cid % N], x)
    ```

    Instead:

    ```python
    x = T.alloc_shared((64, 64), "float32")
    T.copy(X[row, col], x, size=[rows, cols])
    ```
    """

    code = "NPU101"
    severity = Severity.WARNING
    dialects = NPU_DIALECTS

    def check(self, kernel: LintKernel) -> Iterator[Finding]:
        if any(m.static(size) != 1 for buffer in kernel.homes for size in buffer.shape):
            return
        for step in kernel.steps:
            indices = tensor_indices([step.sources, step.results])
            if any(isinstance(part, m.Var) and part.role is m.Role.BLOCK for part in origins(indices)):
                yield Finding(
                    step.statement,
                    f"`{kernel.node.name}` works on one element at a time",
                    "give each block a tile, such as (64, 64), and use whole-tile instructions",
                )
                return
