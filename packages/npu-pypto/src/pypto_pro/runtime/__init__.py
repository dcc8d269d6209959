"""The host side of PyPTO Pro."""

from npu_pypto.runtime.jit import jit

__all__ = ["jit"]
