"""Compiles kernels when scripts ask for them, and launches them on torch tensors."""
