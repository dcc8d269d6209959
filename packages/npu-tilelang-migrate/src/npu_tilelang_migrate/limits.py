"""How large a kernel may be. Each limit is far above real use, and keeps a mistake from taking minutes."""

from __future__ import annotations

from npu_core import limits
from npu_tilelang_migrate.errors import TooLargeError


class Limit(limits.Limit):
    error = TooLargeError


_LOOP = "use a run-time loop such as `T.serial`, which is not unrolled"
_NAME_PARTS = "assign its parts to variables"

SOURCE_BYTES = Limit(1 << 20, "bytes in the source of one function", "split it into several kernels")
BLOCK_DEPTH = Limit(48, "blocks inside each other, those of macros included", "flatten the loops and branches")
MACRO_DEPTH = Limit(40, "macros inside each other", "use a loop")
EXPRESSION_DEPTH = Limit(100, "levels in one expression", _NAME_PARTS)
EXPRESSION_SIZE = Limit(25_000, "operations in one expression", _NAME_PARTS)
STATEMENTS = Limit(20_000, "statements after unrolling and inlining", _LOOP)
STEPS = Limit(500_000, "steps of Python while one kernel is read", _LOOP)
VALUE_SIZE = Limit(1_000_000, "elements or bits in a compile-time value", "pass the data in a tensor")
