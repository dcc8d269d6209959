"""The npuir dialect, in Developer and Expert mode."""

from npu_tilelang_migrate.ascend import names
from npu_tilelang_migrate.npuir import arithmetic, movement, reductions, shapes, sync
from npu_tilelang_migrate.npuir.lowering import lower

__all__ = ["LACKS", "NAMES", "lower"]

NAMES = {**names.NAMES, **arithmetic.NAMES, **reductions.NAMES, **movement.NAMES, **shapes.NAMES, **sync.NAMES}
LACKS = (*names.LACKS, "Persistent", "loop_break")
