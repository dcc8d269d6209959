"""`triton.backends`."""

from __future__ import annotations

from types import SimpleNamespace

from npu_triton.runtime.driver import NPUDriver as _NPUDriver
from npu_triton.standin.backends import ascend

backends = {"ascend": SimpleNamespace(driver=_NPUDriver)}
"""vLLM turns its Triton kernels off unless exactly one of these has an active driver."""
