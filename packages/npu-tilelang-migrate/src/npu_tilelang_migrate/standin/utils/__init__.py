"""`tilelang.utils`."""
