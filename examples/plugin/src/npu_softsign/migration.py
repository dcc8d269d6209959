"""A rule for `npu migrate`: GPU kernels call softsign as a CUDA function of their own, which it cannot see into."""

from typing import Any

from npu_tilelang_migrate.extending import MigrationRule


def rewrite(T: Any, dtype: Any, function: str, *operands: Any) -> Any:
    if function != "softsign":
        return NotImplemented
    x = T.cast(operands[0], "float32")
    return T.cast(x / (T.abs(x) + 1), dtype)


EXTERN_SOFTSIGN = MigrationRule("call_extern", rewrite)
