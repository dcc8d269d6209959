"""Generates the code of kernels at the reference level, which work element by element on host memory."""
