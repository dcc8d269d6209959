from __future__ import annotations

from collections.abc import Iterator

from npu_tilelang_migrate.dialects.npu.npuir.lost_writes import lost_writes
from npu_tilelang_migrate.lint.kernel import LintKernel
from npu_tilelang_migrate.lint.rule import Finding, Rule


class LostWrite(Rule):
    """In Developer mode the compiler loses what an instruction writes.

    It drops the results of `T.transpose`, `T.concat`, `T.pad`, `T.flip`, `T.interleave`, `T.deinterleave` and
    `T.gather`. A loop or a branch also forgets a buffer that it writes only by `T.vbrc`, `T.clear`, `T.vcast` or the
    like. A copy of the buffer to itself keeps it, and moves nothing.

    ```python
    if cid == 0:
        T.clear(x)
    T.vadd(x, x, y)
    ```

    Instead:

    ```python
    if cid == 0:
        T.clear(x)
        T.copy(x, x)
    T.vadd(x, x, y)
    ```
    """

    code = "NPU413"

    def check(self, kernel: LintKernel) -> Iterator[Finding]:
        for launch in kernel.model.launches if kernel.file.mode == "Developer" else ():
            for found in {found.call: found for found in lost_writes(launch.body)}.values():
                yield Finding(found.call, found.message, found.hint)
