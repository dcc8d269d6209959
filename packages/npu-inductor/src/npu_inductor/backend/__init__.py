"""The side that faces Inductor: what to lower, what to fuse, and the Python wrapper around the kernels."""
