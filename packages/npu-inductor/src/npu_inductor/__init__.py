"""The Inductor backend for the `npu` device.

The public API is `__all__`. Data flows from `lowerings` (Inductor's loops) through `backend` (fused groups of them),
`ascir` (a graph for each kernel) and `codegen` (the logical tile IR) to `runtime` (a launch).
"""

from importlib import import_module
from typing import TYPE_CHECKING

from npu_inductor.statistics import Operator, Statistics, recording

if TYPE_CHECKING:
    from torch import Tensor

__all__ = ["Operator", "Statistics", "__version__", "enable", "instruction", "recording"]

__version__ = "0.1.0"


def enable() -> None:
    """Bring the `npu` device up and register the backend. `import inductor_npu_ext` calls this."""
    from npu_core.device import first_run, is_simulated

    if is_simulated():
        first_run.build_ahead_for_kernels(hand_written=False)
    # The core calls this function again as Inductor's import ends, so none of our modules may be half imported then.
    import_module("torch._inductor.compile_fx")

    from npu_inductor.backend.registration import register

    register()


def instruction(name: str, *operands: "Tensor") -> "Tensor":
    """Apply an elementwise instruction to tensors of one dtype that broadcast. A plugin's lowerings call this."""
    from npu_inductor.instructions import APPLY

    result: Tensor = APPLY(name, list(operands))
    return result
