"""Debugging tools for NPU kernels: the sanitizer, crash dumps, replay and the comparison of results."""
