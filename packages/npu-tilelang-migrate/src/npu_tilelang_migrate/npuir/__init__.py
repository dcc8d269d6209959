"""The npuir dialect, in Developer and Expert mode."""

from npu_tilelang_migrate.npuir import arithmetic, movement, shapes, sync
from npu_tilelang_migrate.npuir.lowering import lower

__all__ = ["NAMES", "lower"]

NAMES = {**arithmetic.NAMES, **movement.NAMES, **shapes.NAMES, **sync.NAMES}
