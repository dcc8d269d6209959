"""Timings that were measured on chips, and kernels with the tiling, pipelining and instructions of the timed ones.

Like those, they place their own tiles and flags. They leave out barriers within V and M, which cost the model nothing.
"""
