"""The Inductor backend for the `npu` device.

The public API is `__all__`. Data flows from `backend` (Inductor's loops) through `ascir` (a graph
for each kernel) and `codegen` (the logical tile IR) to `runtime` (a launch).
"""

from npu_inductor.statistics import Operator, Statistics, recording

__all__ = ["Operator", "Statistics", "__version__", "enable", "recording"]

__version__ = "0.1.0"


def enable() -> None:
    """Bring the `npu` device up and register the backend. `import inductor_npu_ext` calls this."""
    from npu_core.device import ensure_device

    ensure_device()

    from npu_inductor.backend.registration import register

    register()
