"""`tilelang.backend.target`, which earlier releases have in `tilelang.utils`."""

from npu_tilelang_migrate.standin.utils.target import determine_target

__all__ = ["determine_target"]
