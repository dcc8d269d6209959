"""What the simulator and the sanitizer must know of Triton, and their hints in its terms."""

from __future__ import annotations

from npu_core import settings
from npu_core.sanitizing import EQUAL_STORES

EXTRAS = {
    EQUAL_STORES: "1",
    "hint.error.CORE_RACE": "programs run in no order: give each its own elements, by `tl.program_id` and a mask, or"
    " use atomics such as `tl.atomic_add`, or hold a lock made of `tl.atomic_cas` and `tl.atomic_xchg`",
    "hint.warning.CORE_RACE": "to save the traffic, mask the store so that one program does it, by `tl.program_id`",
    "hint.error.GM_OUT_OF_BOUNDS": "check the offsets, and give the access a `mask` (or a block pointer a"
    " `boundary_check`) that leaves out what lies beyond the tensor",
    "hint.error.UNINITIALIZED_READ": "fill the tensor first, as `torch.zeros` does, or give the load a `mask` that"
    " leaves out what nothing has written",
    "hint.error.TIMEOUT": "a program may wait for a lock that nothing opens, or for a program that has no core yet."
    f" If the loop does end, raise {settings.KERNEL_TIMEOUT.variable}",
}
"""For `Options.extras`."""
