"""The content-addressed cache of built kernels and libraries, shared by threads and processes."""

from npu_core.cache.access import Use, discard, fetch, usage
from npu_core.cache.layout import Entry, kernel_root, library_root

__all__ = ["Entry", "Use", "discard", "fetch", "kernel_root", "library_root", "usage"]
