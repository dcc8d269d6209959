"""`tilelang.cache`. The toolkit's cache is keyed by generated code and cannot go stale, so it ignores these calls."""


def clear_cache() -> None:
    """Use `npu cache` to prune the toolkit's cache."""


def disable_cache() -> None:
    """Set TORCHINDUCTOR_FORCE_DISABLE_CACHES to build every kernel anew."""


def enable_cache() -> None:
    """The toolkit's cache is on by default."""
