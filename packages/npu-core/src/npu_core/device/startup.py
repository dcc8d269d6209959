"""Chooses between the real and the simulated device, and brings it up once."""

from __future__ import annotations

import ctypes
import glob
import os
import sys
import threading
from importlib import import_module, metadata

from npu_core import settings
from npu_core.chips import current_chip
from npu_core.errors import NpuError
from npu_core.logs import log

_lock = threading.RLock()
_simulated: bool | None = None


class DeviceError(NpuError):
    """torch's `npu` device cannot be brought up."""

    kind = "DEVICE"


def ensure_device() -> None:
    """Make `device="npu"`, `x.npu()` and `torch.npu` work. Any thread may call it, any number of times."""
    global _simulated
    if _simulated is not None:
        return
    # Outside the lock: torch's import may load the stand-in, which comes back here.
    _import_torch()
    with _lock:
        if _simulated is None:
            simulated = not _start_real_device()
            if simulated:
                _start_simulated_device()
            _simulated = simulated
            if settings.CUDA_AS_NPU.get():
                import_module("npu_core.device.cuda_as_npu")


def is_simulated() -> bool:
    """Whether the `npu` device is the simulated one. Brings the device up."""
    ensure_device()
    return bool(_simulated)


def synchronize() -> None:
    """Wait for the kernels that are queued, and raise the error of one that faulted. It brings no device up."""
    if _simulated is not None:
        import_module("torch").npu.synchronize()


def _has_torch_npu() -> bool:
    return next(iter(metadata.distributions(name="torch_npu")), None) is not None


def _has_chip() -> bool:
    """Whether this machine shows a chip and has CANN's runtime for it."""
    if not glob.glob("/dev/davinci[0-9]*"):
        return False
    try:
        ctypes.CDLL("libascendcl.so")
    except OSError:
        return False
    return True


def _import_torch() -> None:
    # torch loads an installed torch_npu by itself, and without CANN that fails the whole import.
    # The variable stays set, because child processes would fail in the same way.
    if "torch" not in sys.modules and _has_torch_npu() and not _has_chip():
        os.environ["TORCH_DEVICE_BACKEND_AUTOLOAD"] = "0"
    import_module("torch")


def _start_real_device() -> bool:
    import torch

    if not hasattr(torch, "npu") and _has_chip() and _has_torch_npu():
        import_module("torch_npu")
    return hasattr(torch, "npu") and bool(torch.npu.is_available())


def _start_simulated_device() -> None:
    import torch

    from npu_core.device.library import load_library

    chip, count = current_chip(), settings.DEVICE_COUNT.get()
    if (owner := torch._C._get_privateuse1_backend_name()) != "privateuseone":
        raise DeviceError(
            f"it is too late to simulate an npu: torch has room for one external device, and {owner!r} has taken it",
            hint="do not import that backend in this process, and set TORCH_DEVICE_BACKEND_AUTOLOAD=0",
        )
    library = load_library()
    if 0 <= (limit := library.npu_device_limit()) < count:
        raise DeviceError(
            f"it is too late to simulate {count} npus: a backward pass has run, and set autograd up for {limit}",
            hint=f"import torch_npu before the first backward(), or set {settings.DEVICE_COUNT.variable}={limit}",
        )
    # Everything that can fail for an ordinary reason comes before torch is changed.
    from npu_core.device.registration import register

    register(library, count)
    log.info(f"The npu device is simulated on the host, as {chip.name}.", chip=chip.name, devices=count)
