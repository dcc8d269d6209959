"""Reproduces an AIC Error from its dump.

`launch` and `explain` are public, for the `test_single_op.py` that `npu replay` writes.
"""

from npu_debug.replay.excerpts import explain
from npu_debug.replay.rebuild import launch

__all__ = ["explain", "launch"]
