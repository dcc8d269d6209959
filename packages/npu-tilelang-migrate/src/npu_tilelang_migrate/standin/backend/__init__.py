"""`tilelang.backend`."""
