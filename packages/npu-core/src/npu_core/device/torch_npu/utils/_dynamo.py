"""torch_npu's switches for the loading of its Inductor backend. Here they act on the toolkit's."""

from __future__ import annotations

from npu_core.device.compiling.inductor import load_backend, registration
from npu_core.device.missing import missing_names


def register_inductor_npu() -> None:
    load_backend()


def is_inductor_npu_initialized() -> bool:
    return registration.is_done


def disable_register_inductor_npu() -> None:
    registration.is_allowed = False


def enable_register_inductor_npu() -> None:
    registration.is_allowed = True


__getattr__ = missing_names("torch_npu.utils._dynamo")
