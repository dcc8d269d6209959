"""Takes `Identity` out of the indices of a fused `cat`. Needed for torch 2.10 to 2.14.

Inductor wraps them in it so that sympy does not expand them, which could overflow a GPU's 32-bit indices. But torch's
`Min` and `Max` raise an error on a number that holds it, as they get from replicate padding. Our indices have 64 bits.
"""

from __future__ import annotations

from unittest import mock

from torch._inductor import lowering

from npu_core.torch_compat.patching import Patch


def patch() -> Patch:
    return mock.patch.object(lowering, "Identity", lambda index: index)
