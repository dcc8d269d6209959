"""Chooses between the real and the simulated device, and brings it up once."""

from __future__ import annotations

import os
import sys
import threading
from collections.abc import Callable
from importlib import import_module

from npu_core import hardware, plugins, settings
from npu_core.base.logs import log
from npu_core.base.torch_versions import require_supported
from npu_core.chips import current_chip
from npu_core.device import first_run
from npu_core.device import library as device_library
from npu_core.device.errors import DeviceError
from npu_core.errors import NpuError

_lock = threading.RLock()
_simulated: bool | None = None
_explain: Callable[[RuntimeError], NpuError | None] | None = None


def ensure_device() -> None:
    """Make `device="npu"`, `x.npu()` and `torch.npu` work. Any thread may call it, any number of times."""
    global _simulated
    if _simulated is not None:
        return
    if "torch" not in sys.modules and not _wants_chip():
        device_library.build_ahead()
    # This stays outside the lock: torch's import may load the stand-in, which comes back here.
    _import_torch()
    with _lock:
        if _simulated is None:
            simulated = not _start_real_device()
            if simulated:
                _start_simulated_device()
            _simulated = simulated
            if settings.CUDA_AS_NPU.get():
                from npu_core.torch_compat.cuda_as_npu import disguise_npu_as_cuda

                import_module(f"{'npu_core.device.' if simulated else ''}torch_npu.contrib.transfer_to_npu")
                disguise_npu_as_cuda()
            if simulated:
                from npu_core.device.compiling.startup import prepare_compiler

                prepare_compiler()  # It may load a backend, which asks for the device, so it comes late.
                plugins.manager().hook.npu_device_started()


def is_simulated() -> bool:
    """Whether the `npu` device is the simulated one. Brings the device up."""
    ensure_device()
    return bool(_simulated)


def is_real() -> bool:
    """Whether the `npu` device is a chip. It brings no device up."""
    if _simulated is None:
        return hardware.is_ready() and hasattr(sys.modules.get("torch"), "npu")
    return not _simulated


def synchronize(index: int | None = None) -> None:
    """Wait for the kernels that are queued on a device, by default the current one, and raise the error of a fault.

    It brings no device up.
    """
    if _simulated is None:
        return
    try:
        import_module("torch").npu.synchronize(index)
    except RuntimeError as failure:
        if _explain is None or (error := _explain(failure)) is None:
            raise
        raise error from failure


def explain_faults_with(explain: Callable[[RuntimeError], NpuError | None]) -> None:
    """Have `synchronize` raise what `explain` makes of a failure of torch_npu."""
    global _explain
    _explain = explain


def _wants_chip() -> bool:
    return hardware.is_ready() and settings.TARGET.get() != "sim"


def _import_torch() -> None:
    # torch loads an installed torch_npu by itself, and without CANN that fails the whole import.
    # The variable stays set, because child processes would fail in the same way.
    if "torch" not in sys.modules and hardware.torch_npu_version() is not None and not _wants_chip():
        os.environ["TORCH_DEVICE_BACKEND_AUTOLOAD"] = "0"
    require_supported(import_module("torch").__version__)


def _start_real_device() -> bool:
    import torch

    if not hasattr(torch, "npu") and _wants_chip():
        import_module("torch_npu")
    return hasattr(torch, "npu") and bool(torch.npu.is_available())


def _start_simulated_device() -> None:
    import torch

    chip, count, memory_fraction = current_chip(), settings.DEVICE_COUNT.get(), settings.MEMORY_FRACTION.get()
    if (owner := torch._C._get_privateuse1_backend_name()) != "privateuseone":
        raise DeviceError(
            f"it is too late to simulate an npu: torch has room for one external device, and {owner!r} has taken it",
            hint="do not import that backend in this process, and set TORCH_DEVICE_BACKEND_AUTOLOAD=0",
        )
    if not device_library.is_built():
        device_library.build_ahead()
        first_run.build_ahead_for_script()
    library = device_library.load_library()
    if 0 <= (limit := library.npu_device_limit()) < count:
        raise DeviceError(
            f"it is too late to simulate {count} npus: a backward pass has run, and set autograd up for {limit}",
            hint=f"import torch_npu before the first backward(), or set {settings.DEVICE_COUNT.variable}={limit}",
        )
    # Everything that can fail for an ordinary reason comes before torch is changed.
    from npu_core.device.registration import register

    register(library, count, memory_fraction)
    log.info(f"The npu device is simulated on the host, as {chip.name}.", chip=chip.name, devices=count)
