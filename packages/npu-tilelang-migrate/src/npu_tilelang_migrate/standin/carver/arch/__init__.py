"""`tilelang.carver.arch`."""
