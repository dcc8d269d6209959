"""The dialect of the A tree, which TileLang-Ascend compiles to Ascend C or to PTO."""

from npu_tilelang_migrate.ascend import names
from npu_tilelang_migrate.atree import arithmetic, copies, debugging, masks, matrices, rearranging, structure, sync
from npu_tilelang_migrate.atree.lowering import lower
from npu_tilelang_migrate.language.names import Vocabulary

__all__ = ["LACKS", "NAMES", "lower"]

LACKS = names.LACKS
NAMES = Vocabulary()
for _family in (names, structure, copies, arithmetic, masks, rearranging, matrices, sync, debugging):
    NAMES.update(_family.NAMES)
