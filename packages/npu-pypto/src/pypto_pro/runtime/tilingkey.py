"""Compile-time switches of a kernel."""

from npu_pypto.runtime.tiling_key import TilingKeyField, TilingKeySchema

__all__ = ["TilingKeyField", "TilingKeySchema"]
