"""From the model to the tile IR: the part that all dialects share."""

from npu_tilelang_migrate.lowering.program import Program, Request
from npu_tilelang_migrate.lowering.scalars import ir_dtype
from npu_tilelang_migrate.lowering.statements import Lowering, launches

__all__ = ["Lowering", "Program", "Request", "ir_dtype", "launches"]
