"""`tilelang.tools`."""
