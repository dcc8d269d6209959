"""The little of TVM that kernels use to spell their values. TileLang brings its own TVM, and so does its stand-in."""

from __future__ import annotations

import sys
import types

from npu_core.standins.finder import find_real
from npu_tilelang_migrate.model import DType as DataType
from npu_tilelang_migrate.model import Expr
from npu_tilelang_migrate.reader.names import TIR_NAMES

__all__ = ["DataType", "tir", "tirx"]

tir = tirx = types.ModuleType("tvm.tir")
vars(tir).update(TIR_NAMES, PrimExpr=Expr)


def serve() -> None:
    """Makes `import tvm` give this module, unless a real TVM is installed."""
    if "tvm" not in sys.modules and find_real("tvm") is None:
        sys.modules.update({"tvm": sys.modules[__name__], "tvm.tir": tir, "tvm.tirx": tir})
