"""TileLang on the tile IR. A kernel's source is read into one model, which each dialect lowers.

Scripts reach it as `tilelang`, under `npu run`. The public API is `npu_tilelang_migrate.extending`.
"""

__all__ = ["__version__"]

__version__ = "0.1.0"
