"""Loads the npu's Inductor backend when it is first needed, and takes the options that torch_npu adds to Inductor."""

from __future__ import annotations

import os
from dataclasses import dataclass
from importlib import import_module
from typing import Any

from npu_core import plugins
from npu_core.base import extras
from npu_core.device.compiling.notices import say_once
from npu_core.device.errors import DeviceError
from npu_core.torch_compat import compiler_hooks

_TORCH_NPUS_BACKENDS = ("default", "ascendc", "dvm", "mlir", "triton_experimental")


@dataclass
class Registration:
    is_allowed: bool = True
    """torch_npu lets a script that brings its own backend switch the loading off."""
    is_done: bool = False
    backend: str | None = None
    """The name of the backend that a plugin has registered."""


registration = Registration()


def add_options() -> None:
    compiler_hooks.add_inductor_option("npu_backend", str, "default")
    compiler_hooks.add_inductor_option("enable_shape_handling", bool, False)
    compiler_hooks.add_inductor_option("shape_handling_configs", list, [])
    compiler_hooks.add_inductor_option("shape_handling_dict", dict, None)


def join_inductor() -> None:
    """It runs as Inductor's import ends, so that `from ... import compile_fx` gets the backend's wrapper too."""
    compiler_hooks.before_each_npu_graph(_announce_backend)
    load_backend()


def load_backend() -> None:
    if not registration.is_allowed:
        return
    import_module(compiler_hooks.INDUCTOR)  # The first import comes back here.
    if not registration.is_done:
        registration.backend = plugins.manager().hook.npu_inductor_backend()
        registration.is_done = True


def _announce_backend(options: dict[str, Any]) -> None:
    if not compiler_hooks.inductor_has_npu_backend():
        if registration.is_allowed:
            raise extras.missing("`torch.compile` of npu tensors", "inductor")
        raise DeviceError(
            "Inductor has no backend for the npu, because `disable_register_inductor_npu()` was called",
            hint="call `enable_register_inductor_npu()` before the first call of a compiled function",
        )
    chosen = _chosen_backend(options["npu_backend"])
    if chosen not in _TORCH_NPUS_BACKENDS:
        known = ", ".join(_TORCH_NPUS_BACKENDS)
        say_once(f"torch_npu has no backend {chosen!r}, and would use its default. It has: {known}.", "warning")
    if registration.backend is not None:
        say_once(f"torch.compile uses {registration.backend} for the npu, in place of torch_npu's {chosen!r} backend.")
    if options["enable_shape_handling"]:
        say_once(
            "`enable_shape_handling` has no effect on the simulated device: inputs are neither padded nor split, "
            "and the functions in `shape_handling_dict` are not called.",
            "warning",
        )


def _chosen_backend(option: str) -> str:
    """As in torch_npu, an option or config entry that is not the default comes before the environment."""
    return option if option not in ("", "default") else os.environ.get("TORCHINDUCTOR_NPU_BACKEND") or "default"
