"""Triton-Ascend's language and runtime, on npu-core."""
