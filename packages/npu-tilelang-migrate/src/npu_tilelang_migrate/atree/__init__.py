"""The dialect of the A tree, which TileLang-Ascend compiles to Ascend C or to PTO."""

from npu_tilelang_migrate.atree import arithmetic, copies, debugging, masks, matrices, rearranging, structure, sync
from npu_tilelang_migrate.atree.lowering import lower
from npu_tilelang_migrate.language.names import Vocabulary

__all__ = ["NAMES", "lower"]

NAMES = Vocabulary()
for _family in (structure, copies, arithmetic, masks, rearranging, matrices, sync, debugging):
    NAMES.update(_family.NAMES)
