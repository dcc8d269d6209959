"""Gives torch the simulated device."""

from __future__ import annotations

import atexit
import ctypes
import sys
from types import ModuleType

import torch
from torch.utils import backend_registration

from npu_core.device import npu
from npu_core.device.errors import DeviceError
from npu_core.device.hccl.backend import register_hccl
from npu_core.device.missing import MissingModules, explain_missing_names
from npu_core.device.npu.devices import set_device_count
from npu_core.device.observing import register_observing
from npu_core.device.operators.table import define_operators
from npu_core.device.philox import register_philox
from npu_core.device.recording.rules import register_recording
from npu_core.device.recurrent import register_cells
from npu_core.device.substitutes import register_substitutes
from npu_core.torch_compat import dlpack, format_copies, printing, sharing
from npu_core.torch_compat.cpu_factories import poison_cpu_factories
from npu_core.torch_compat.patching import install


def register(library: ctypes.PyDLL, count: int, memory_fraction: float) -> None:
    backend_registration.rename_privateuse1_backend("npu")
    if failure := library.npu_device_start(count):
        raise DeviceError(f"torch refused the simulated npu device: {failure.decode()}")
    atexit.register(ctypes.CFUNCTYPE(None)(("npu_device_settle", library)))  # This kind of call releases the GIL.
    register_observing()
    register_recording()
    set_device_count(count)
    for index in range(count):
        npu.memory.set_per_process_memory_fraction(memory_fraction, index)
    npu.default_generators = tuple(map(npu.random.default_generator, range(count)))
    torch._register_device_module("npu", npu)
    publish(npu, "torch.npu")
    for name in [name for name in sys.modules if name.startswith("torch.npu.")]:
        explain_missing_names(sys.modules[name], name)
    sys.meta_path.append(MissingModules())
    backend_registration.generate_methods_for_privateuse1_backend(for_storage=True)
    if factory := poison_cpu_factories(library):
        raise DeviceError(f"torch {torch.__version__} defines `{factory}` in a way that is not known here")
    install(dlpack.patch(), printing.patch())
    install(sharing.patch_share_memory(), sharing.patch_is_shared(), sharing.patch_sending())
    install(format_copies.patch_deepcopy(), format_copies.patch_saving(), format_copies.patch_loading())
    register_cells()
    register_philox()
    register_substitutes()
    register_hccl()
    define_operators()


def publish(package: ModuleType, name: str) -> None:
    """Make a package and its loaded modules importable under a second name."""
    for known, module in list(sys.modules.items()):
        if known == package.__name__ or known.startswith(f"{package.__name__}."):
            sys.modules[name + known.removeprefix(package.__name__)] = module
