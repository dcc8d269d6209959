"""What a plugin needs to add `T.*` names through the hook `npu_tilelang_names`."""

from npu_tilelang_migrate.language.names import Vocabulary
from npu_tilelang_migrate.lowering import Lowering

__all__ = ["Lowering", "Vocabulary"]
