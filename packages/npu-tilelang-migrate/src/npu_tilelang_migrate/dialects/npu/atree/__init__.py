"""The dialect of the A tree, which TileLang-Ascend compiles to Ascend C or to PTO."""

from npu_tilelang_migrate.dialects.npu.atree import (
    arithmetic,
    copies,
    debugging,
    masks,
    matrices,
    persistent,
    rearranging,
    row_blocks,
    structure,
    sync,
)
from npu_tilelang_migrate.dialects.npu.atree.lowering import lower
from npu_tilelang_migrate.dialects.npu.shared import names
from npu_tilelang_migrate.reader.names import Vocabulary

__all__ = ["LACKS", "NAMES", "lower"]

LACKS = names.LACKS
NAMES = Vocabulary()
_INSTRUCTIONS = (copies, arithmetic, masks, rearranging, row_blocks, matrices, sync, debugging)
for _family in (names, structure, persistent, *_INSTRUCTIONS):
    NAMES.update(_family.NAMES)
