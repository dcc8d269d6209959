"""Launches a built kernel on a chip, and turns a device exception into an error that names it."""

from __future__ import annotations

import ctypes
import functools
import importlib
import struct
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch

from npu_core import chips, device, hardware, plugins, settings
from npu_core.base.logs import is_logged
from npu_core.device.startup import explain_faults_with
from npu_core.errors import AICError, LaunchError, LoadError, NpuError, TargetError, UnknownChipError
from npu_core.pipeline import Artifact, wrapper
from npu_core.pipeline.formats import require_format
from npu_core.pipeline.wrapper import Cause
from npu_core.targets.arguments import Parameters
from npu_core.targets.ascend import building, plog
from npu_core.targets.ascend.runtime import require_chip, runtime
from npu_core.toolchain import load_library

_TIMED_OUT = (507014, 507034)
_KINDS = {Cause.WORKSPACE: "OUT_OF_MEMORY", Cause.STREAM: "DEVICE"}

_launchers: list[Launcher] = []
"""The loaded kernels, by ticket. Queued launches point into them, so none is ever dropped."""


class _Kernel(ctypes.Structure):
    """The C struct `NpuKernel`."""

    _fields_ = (
        ("name", ctypes.c_char_p),
        ("pointer_names", ctypes.POINTER(ctypes.c_char_p)),
        *((name, ctypes.c_void_p) for name in ("tiling", "launch", "signature")),
    )


class Launcher:
    """A kernel that is loaded for a chip."""

    def __init__(self, artifact: Artifact) -> None:
        require_chip()
        _require_model(artifact)
        self.artifact = artifact
        kernel, self._parameters = artifact.kernel, Parameters(artifact.kernel)
        names = [kernel.params[index].name.encode() for index in self._parameters.pointers]
        self._kernel = _Kernel(kernel.name.encode(), (ctypes.c_char_p * len(names))(*names))
        self._runtime = ctypes.c_void_p(runtime().npu_runtime())
        self._entry = self._open()
        self._layout = struct.Struct(f"=qqq{len(names)}Q{self._parameters.scalar_codes}")
        self._is_logged = artifact.options.wrapper and is_logged("debug")
        self._npu: Any = torch.npu  # type: ignore[attr-defined]
        self._format_of = importlib.import_module("torch_npu").get_npu_format
        self._ticket = len(_launchers)
        _launchers.append(self)
        explain_faults_with(_explain)

    def launch(self, *args: Any) -> None:
        """Queue the kernel on the current stream of its tensors' device."""
        usable = self._parameters.usable(args)
        index, addresses = self._tensors(usable)
        request = self._parameters.pack(self._layout, (index, self._ticket, self._is_logged, *addresses), usable)
        reason = ctypes.c_char_p()
        # The task queue takes work for the current device.
        with self._npu.device(index):
            cause = self._entry(ctypes.byref(self._kernel), self._runtime, request, ctypes.byref(reason))
            if cause:
                text = (reason.value or b"").decode(errors="replace")
                raise _explain(RuntimeError(text)) or self._failure(Cause[cause.decode()], text)
            if settings.LAUNCH_BLOCKING.get():
                device.synchronize()

    def _tensors(self, args: Sequence[Any]) -> tuple[int, list[int]]:
        """The device of the tensor arguments, and their addresses."""
        parameters = self._parameters
        addresses, devices = [], set()
        for index in parameters.pointers:
            if (tensor := args[index]) is None:
                addresses.append(0)
                continue
            if tensor.device.type != "npu":
                raise parameters.wrong_tensor(index, tensor)
            require_format(self.artifact, index, int(self._format_of(tensor)))
            addresses.append(tensor.data_ptr())
            devices.add(tensor.device.index)
        return devices.pop() if devices else self._npu.current_device(), addresses

    def _open(self) -> Any:
        artifact = self.artifact
        try:
            library = load_library(artifact.library)
            front = load_library(artifact.folder / wrapper.LIBRARY) if artifact.options.wrapper else _shared_wrapper()
        except LoadError as error:
            raise wrapper.load_error(artifact, Cause.LOAD, error.diagnostic.message) from None
        if not (hasattr(front, "npu_wrapper_init") and hasattr(front, "npu_wrapper_launch")):
            raise wrapper.load_error(artifact, Cause.LAUNCH_MISSING)
        front.npu_wrapper_init.restype = front.npu_wrapper_launch.restype = ctypes.c_char_p
        reason = ctypes.c_char_p()
        handle = ctypes.c_void_p(library._handle)
        if cause := front.npu_wrapper_init(handle, ctypes.byref(self._kernel), ctypes.byref(reason)):
            raise wrapper.load_error(artifact, Cause[cause.decode()], (reason.value or b"").decode())
        return front.npu_wrapper_launch

    def _failure(self, cause: Cause, reason: str) -> NpuError:
        kernel = self.artifact.kernel
        message = f"kernel `{kernel.name}` cannot be launched: {reason}"
        return self.reported(
            cause, LaunchError(message, kind=_KINDS.get(cause, "BAD_LAUNCH"), location=kernel.location)
        )

    def reported(self, cause: Cause, error: NpuError) -> NpuError:
        if self.artifact.options.wrapper:
            wrapper.execution_failed(self.artifact, cause, error)
        plugins.manager().hook.npu_diagnostic(diagnostic=error.diagnostic)
        return error


def _explain(failure: RuntimeError) -> NpuError | None:
    """The AIC Error behind a failure of torch_npu, if a kernel of ours raised a device exception."""
    exception = (ctypes.c_int64 * 3)()
    if not runtime().npu_take_exception(exception):
        return None
    ticket, index, code = exception
    launcher, place = _launchers[ticket], next(iter(plog.find_pcs(str(failure))), None)
    kernel = launcher.artifact.kernel
    where = ", ".join([f"kernel `{kernel.name}`", f"npu:{index}", *([place.core] if place else [])])
    error = AICError(
        f"AIC Error in {where}: CANN reports the error {code}",
        kind="TIMEOUT" if code in _TIMED_OUT else "AIC_ERROR",
        hint=f"set {settings.WORK_PATH.variable} to get a dump, and find the line with `npu replay`",
        location=kernel.location,
    )
    error.kernel, error.artifact, error.__cause__ = kernel.name, launcher.artifact, failure
    error.core, error.pc = (place.core, place.pc) if place else ("", None)
    return launcher.reported(Cause.LAUNCH, error)


def _require_model(artifact: Artifact) -> None:
    built_for, name = artifact.options.chip, hardware.chip_name() or ""
    try:
        present = chips.present_chip()
    except UnknownChipError:
        return  # The user has named the model that it is like.
    if not present.can_run(built_for):
        raise TargetError(
            f"kernel `{artifact.kernel.name}` is built for the {built_for.name}, but this machine has the {name}",
            hint=f"set {settings.SOC.variable}={name}",
            location=artifact.kernel.location,
        )


@functools.cache
def _shared_wrapper() -> ctypes.PyDLL:
    """The wrapper that serves all kernels that have none of their own."""
    with tempfile.TemporaryDirectory(prefix="npu-wrapper-") as scratch:
        Path(scratch, wrapper.SOURCE).write_text(building.wrapper_source(), encoding="utf-8")
        return load_library(building.compile_wrapper(Path(scratch)))
