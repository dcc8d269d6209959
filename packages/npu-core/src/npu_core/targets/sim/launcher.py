"""Launches a built kernel on the simulator."""

from __future__ import annotations

import ctypes
import enum
import functools
import itertools
import operator
import os
import struct
import sys
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import torch

from npu_core import ir, ops, pipeline, settings
from npu_core.base.logs import is_logged
from npu_core.device import observing, shortcuts
from npu_core.device.startup import is_real
from npu_core.errors import LaunchError, LoadError, NpuError
from npu_core.ops.debug import PRINTING
from npu_core.pipeline import Artifact, wrapper
from npu_core.pipeline.wrapper import Cause
from npu_core.targets.arguments import Parameters
from npu_core.targets.sim import faults, native, queue
from npu_core.targets.sim.native import Status

_HEAD = "qdQqqqQ"
"""The fields of `npu::Request`."""
_NO_TENSOR = (0,) * 5
"""The fields of `npu::Storage`."""
_launch_settings: Callable[[], tuple[int, int, float]]
_device_type = functools.cache(operator.attrgetter("type"))
"""torch spells a device's type anew each time, which takes longer than a small kernel."""


def _watch_settings() -> None:
    global _launch_settings
    _launch_settings = settings.watched(
        lambda: (queue.level(), settings.THREADS.get(), settings.KERNEL_TIMEOUT.get()),
        *(settings.LAUNCH_BLOCKING, settings.TASK_QUEUE, settings.THREADS, settings.KERNEL_TIMEOUT),
    )


_watch_settings()
os.register_at_fork(after_in_child=_watch_settings)


class Order(enum.IntEnum):
    """The order in which cores run."""

    FREE = 0
    ASCENDING = 1
    """On one thread, an instruction of each core in turn. It needs step mode."""
    DESCENDING = 2


class Simulation:
    """A kernel that is loaded on the simulator."""

    def __init__(self, artifact: Artifact) -> None:
        self.artifact = artifact
        self._entry = _open(artifact).npu_launch
        self._is_logged = artifact.options.wrapper and is_logged("debug")
        self._entry.argtypes, self._entry.restype = (ctypes.c_char_p,), ctypes.c_int
        self._prints = any(site.op in PRINTING for site in artifact.sources.sites)
        self._parameters = parameters = Parameters(artifact.kernel)
        self._layout = struct.Struct(f"={_HEAD}{len(_NO_TENSOR) * len(parameters.pointers)}Q{parameters.scalar_codes}")
        kinds = [_shortcut_letter(param) for param in artifact.kernel.params]
        self._kinds = "".join(kinds).encode() if all(kinds) else b""
        self._shortcut: tuple[object, bytes, bytes] = None, b"", b""
        """The settings for which it holds, and the heads of a request that is queued and of one that is not."""

    def launch(self, *args: Any) -> None:
        """Queue the kernel. It runs at once if it prints, or if it has a CPU tensor, which no reader waits for."""
        valid_for, queued, at_once = self._shortcut
        may_queue = not self._prints and queue.is_open_to_caller()
        head = queued if may_queue else at_once
        if valid_for is not _launch_settings() or (status := self._submit(head, self._kinds, args)) < 0:
            self._start(args, may_queue)
        elif status:
            self._handle(status, args, may_queue)

    def run(self, args: Sequence[Any], observer: int = 0, order: Order = Order.FREE) -> None:
        """Run the kernel to its end, under the `npu::Observer` at an address, and with the cores in some order."""
        if (observer or order) and self.artifact.options.mode != "step":
            raise LaunchError("only a kernel that was built in step mode can be observed or stepped")
        self._start(args, False, observer, order)

    def rehearse(self, args: Sequence[Any], observer: int, timeout: float | None = None) -> NpuError | None:
        """Run the kernel for a tool's own ends, on CPU tensors. A fault is returned, and no plugin is told of it.

        `timeout` replaces the setting's seconds.
        """
        request, _ = self._request(self._parameters.usable(args), False, observer, Order.FREE, timeout)
        if (status := self._entry(request)) == Status.FAULT:
            return faults.error_of(self.artifact, native.last_report())
        self._handle(status, args, False, observer)
        return None

    def _start(self, args: Sequence[Any], may_queue: bool, observer: int = 0, order: Order = Order.FREE) -> None:
        args = self._parameters.usable(args)
        request, on_npu = self._request(args, may_queue, observer, order)
        if self._prints:
            if sys.stdout is not None:
                sys.stdout.flush()
        elif on_npu and self._kinds and not self._is_logged:
            self._open_shortcut()
        if on_npu and observing.observer is not None:
            observing.note_launch(self.artifact.kernel.name, *([args[at] for at in used] for used in self._uses))
        self._handle(self._entry(request), args, may_queue, observer, order)

    @functools.cached_property
    def _uses(self) -> tuple[list[int], list[int]]:
        """The positions of the tensors that the kernel may read, and of those that it may write."""
        kernel = self.artifact.kernel
        written, write_only = ops.written_pointers(kernel), ops.write_only_pointers(kernel)
        names = {at: kernel.params[at].name for at in self._parameters.pointers}
        return [at for at in names if names[at] not in write_only], [at for at in names if names[at] in written]

    def _open_shortcut(self) -> None:
        """Let later launches pack their arguments natively, for as long as the settings stay as they are."""
        valid_for = level, threads, timeout = _launch_settings()
        self._submit = shortcuts.submitter()
        entry = ctypes.cast(self._entry, ctypes.c_void_p).value
        queued, at_once = (
            struct.pack(f"=Q{_HEAD}", entry, threads, timeout, 0, 0, queuing, self._owner, 0) for queuing in (level, 0)
        )
        self._shortcut = valid_for, queued, at_once

    def _handle(
        self, status: int, args: Sequence[Any], may_queue: bool, observer: int = 0, order: Order = Order.FREE
    ) -> None:
        if status == Status.ALIASED:
            self._with_copies._start(args, may_queue, observer, order)
        elif status == Status.FAULT:
            raise faults.explain(self.artifact, native.last_report())
        elif status == Status.EARLIER_FAULT:
            queue.raise_failure()
            self._start(args, may_queue, observer, order)  # The main thread has taken the error meanwhile.
        elif status == Status.INTERRUPTED:  # A signal's handler has caught the interrupt.
            raise faults.explain(self.artifact, "")

    @functools.cached_property
    def _owner(self) -> int:
        return queue.register(self, functools.partial(faults.explain, self.artifact))

    @functools.cached_property
    def _with_copies(self) -> Simulation:
        """The same kernel, for arguments that overlap."""
        options = replace(self.artifact.options, skip_copies=False)
        return Simulation(pipeline.compile_lowered(self.artifact.kernel, options))

    def _request(
        self, args: Sequence[Any], may_queue: bool, observer: int, order: Order, own_timeout: float | None = None
    ) -> tuple[bytes, bool]:
        """The packed `npu::Request`, and whether any of its tensors is on the npu."""
        parameters = self._parameters
        words: list[int] = []
        strides: list[int] = []
        on_cpu = on_npu = False
        for index in parameters.pointers:
            tensor = args[index]
            if tensor is None:
                words += _NO_TENSOR
                continue
            kind = _device_type(tensor.device)
            if kind == "npu":
                on_npu = True
            elif kind == "cpu":
                on_cpu = True
            else:
                raise parameters.wrong_tensor(index, tensor)
            storage = tensor.untyped_storage()
            begin = storage.data_ptr()  # This gives a lazy clone memory of its own.
            words += (tensor.data_ptr() or begin, begin, begin and begin + storage.nbytes())
            if tensor.is_contiguous():
                words += (tensor.nbytes, 0)
            else:
                words += (tensor.itemsize, tensor.dim())
                strides += itertools.chain(*zip(tensor.shape, tensor.stride(), strict=True))
        if on_npu and is_real():
            raise parameters.refusal("runs on the simulator, which cannot reach a chip's memory", "set NPU_TARGET=sim")
        level, threads, timeout = _launch_settings()
        timeout = timeout if own_timeout is None else own_timeout
        level = level if may_queue and on_npu and not on_cpu else 0
        stream = torch.npu.current_stream().npu_stream if self._is_logged and on_npu else 0  # type: ignore[attr-defined]
        head = threads or torch.get_num_threads(), timeout, observer, order, level, on_npu and self._owner, stream
        return parameters.pack(self._layout, (*head, *words), args) + struct.pack(f"={len(strides)}q", *strides), on_npu


def _shortcut_letter(param: ir.Pointer | ir.Var) -> str:
    """A parameter's letter for the shortcut. It has none if its range must be checked."""
    if isinstance(param, ir.Pointer):
        return "P"
    return "d" if param.dtype.is_float else "q" if param.dtype is ir.DType.I64 else ""


def _open(artifact: Artifact) -> ctypes.PyDLL:
    """The library that has the kernel's `npu_launch`."""
    try:
        kernel = native.load_kernel(artifact.library)
        front = native.load_kernel(artifact.folder / wrapper.LIBRARY) if artifact.options.wrapper else kernel
    except LoadError as error:
        raise wrapper.load_error(artifact, Cause.LOAD, error.diagnostic.message) from None
    if not hasattr(front, "npu_launch") or (front is not kernel and not hasattr(front, "npu_wrapper_init")):
        raise wrapper.load_error(artifact, Cause.LAUNCH_MISSING)
    if front is not kernel:
        front.npu_wrapper_init.restype = ctypes.c_char_p
        if cause := front.npu_wrapper_init(ctypes.c_void_p(kernel._handle)):
            raise wrapper.load_error(artifact, Cause[cause.decode()])
    return front
