"""The error for a name of torch_npu that the simulated device lacks."""

from __future__ import annotations


def not_provided(module: str, name: str) -> AttributeError:
    """An AttributeError, so that scripts can still probe with `hasattr`."""
    return AttributeError(
        f"{module}.{name} is not provided by npu-toolkit's simulated device. "
        "If the real torch_npu has it, it needs that package and an Ascend chip."
    )
