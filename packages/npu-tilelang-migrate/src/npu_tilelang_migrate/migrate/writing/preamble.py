"""What a port defines for its factories. The ports hold the text of these, and import nothing of ours."""

from __future__ import annotations

import inspect
import re
from typing import Any

from npu_tilelang_migrate.lint.analysis.memory import UB_ADVICE
from npu_tilelang_migrate.migrate.lowering.vectoriser import CHIP


def fit_tile(length: int, room: int, multiple: int = 1, cores: float = 1) -> int:
    """The size of even tiles that cover `length`: at most `room`, and small enough to give each core one."""
    most = max(room // multiple, 1) * multiple
    count = max(-(-length // most), int(cores + 0.999))
    return -(-length // (count * multiple)) * multiple


VALUES: dict[str, Any] = {"UB_BUDGET": UB_ADVICE, "VECTOR_CORES": CHIP.vector_cores, "fit_tile": fit_tile}
_CONSTANTS = {
    "UB_BUDGET": f"{UB_ADVICE // 1024} * 1024  # Under half of UB, because the compiler doubles buffers.",
    "VECTOR_CORES": str(CHIP.vector_cores),
    "FLOAT_DTYPES": '("float16", "half", "bfloat16", "float32", "float")',
}
NAMES = (*_CONSTANTS, "fit_tile")


def text_for(kernels: str) -> str:
    """The setting of the mode, and the definitions that the text of the kernels uses."""
    used = {name for name in NAMES if re.search(rf"\b{name}\b", kernels)}
    constants = "".join(f"{name} = {value}\n" for name, value in _CONSTANTS.items() if name in used)
    parts = [
        'os.environ["TILELANG_ASCEND_MODE"] = "Developer"\n',
        constants,
        f"\n{inspect.getsource(fit_tile)}" * ("fit_tile" in used),
    ]
    return "".join(f"\n{part}" for part in parts if part)
