"""`pl.jit` and the host side of a launch."""
