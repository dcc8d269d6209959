"""The shared core of npu-toolkit.

The public API is what these modules list in `__all__`: `cache`, `chips`, `device`, `diagnostics`,
`dumps`, `errors`, `hookspecs`, `ir`, `logs`, `npuir`, `ops`, `pipeline`, `plugins`, `settings`, `simulator`
and `toolchain`. Everything below them is private. Importing this package imports nothing heavy.
"""

__all__ = ["__version__"]

__version__ = "0.1.0"
