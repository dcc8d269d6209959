"""The debugger's C++, which lies in `native/`, as Python sees it, and one run of a kernel under it."""

from __future__ import annotations

import ctypes
import functools
import queue
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Self

import torch

from npu_core import simulator
from npu_core.errors import NpuError
from npu_debug.debugger.build import DebugBuild
from npu_debug.debugger.nan_probes import Check, Format
from npu_debug.debugger.probes import NATIVE
from npu_debug.storages import Copies

NO_ORIGIN = 2**64 - 1
_MOST_OPERANDS = 8


def _integers(*names: str) -> list[tuple[str, type[ctypes.c_int64]]]:
    return [(name, ctypes.c_int64) for name in names]


class Position(ctypes.Structure):
    """A core, and how far it has come."""

    _fields_ = _integers("index", "is_cube", "number", "block_idx", "subblock_idx", "marks_reached", "mark")

    @property
    def unit(self) -> str:
        return "cube" if self.is_cube else "vector"

    @property
    def label(self) -> str:
        """As in the simulator's faults."""
        return f"{self.unit} core {self.number}"


class Storage(ctypes.Structure):
    """The start of `npu::Storage`."""

    _fields_ = _integers("data", "begin", "end")


class Bytes(ctypes.Structure):
    _fields_ = _integers("data", "size", "rows", "cols")

    def copy(self) -> torch.Tensor:
        return memory_at(self.data, self.size).clone()


class Located(ctypes.Structure):
    _fields_ = (("origin", ctypes.c_uint64), ("address", ctypes.c_int64))


class Result(ctypes.Structure):
    _fields_ = _integers("check", "row", "col", "bits", "format")


_Stop = ctypes.CFUNCTYPE(ctypes.c_bool, ctypes.POINTER(Position))


class Controls(ctypes.Structure):
    _fields_ = (
        ("stop", _Stop),
        *((name, ctypes.c_void_p) for name in ("is_armed", "kept_bytes", "checks")),
        ("wanted_origin", ctypes.c_uint64),
        *_integers("stepping_core", "last_core", "last_count", "is_cancelled"),
    )


def memory_at(address: int, size: int, owner: object = None) -> torch.Tensor:
    """Host memory as bytes, without a copy. The result keeps `owner` alive."""
    if size <= 0:
        return torch.empty(0, dtype=torch.uint8, device="cpu")
    memory: Any = (ctypes.c_char * size).from_address(address)
    memory.owner = owner
    return torch.frombuffer(memory, dtype=torch.uint8)


@functools.cache
def _library() -> ctypes.PyDLL:
    library = simulator.load_plugin_library("debugger", [NATIVE / "watch.cpp"], ["-O1"])
    pointer, size, number = ctypes.c_void_p, ctypes.c_int64, ctypes.c_int
    signatures: list[tuple[Any, ...]] = [
        (library.watch_new, pointer, pointer),
        (library.watch_delete, None, pointer),
        (library.watch_observer, pointer, pointer),
        (library.watch_probe, pointer, pointer),
        (library.watch_storage, ctypes.POINTER(Storage), pointer, number),
        (library.watch_slot, pointer, pointer, size, size),
        (library.watch_kept, Bytes, pointer, size, number),
        (library.watch_unfinished, ctypes.POINTER(Position), pointer, size),
        (library.watch_first_origin, Located, pointer, pointer, pointer),
        (library.watch_culprit_position, ctypes.POINTER(Position), pointer),
        (library.watch_culprit_result, Result, pointer),
        (library.watch_culprit_source, Bytes, pointer, number),
    ]
    for function, result, *arguments in signatures:
        function.restype, function.argtypes = result, arguments
    return library


class Watch:
    """One run of a build, within a `with` block. It works on copies of the tensors, on one thread."""

    def __init__(self, build: DebugBuild, args: Sequence[Any], wanted_origin: int = NO_ORIGIN) -> None:
        copies = Copies((arg for arg in args if isinstance(arg, torch.Tensor)), "cpu")
        self.build, self.args = build, copies.in_place_of(args)
        self.is_armed = (ctypes.c_bool * len(build.marks))()
        """For each mark, whether every core stops there."""
        kept_bytes = (ctypes.c_int64 * len(build.kept))(*(size for _, size in build.kept.values()))
        numbers = [number for check in build.nan_probes.checks for number in _packed(check)]
        self._tables: list[Any] = [self.is_armed, kept_bytes, (ctypes.c_int * len(numbers))(*numbers)]
        self._stops: queue.SimpleQueue[Position | None] = queue.SimpleQueue()
        self._answers: queue.SimpleQueue[bool] = queue.SimpleQueue()
        self.controls = Controls(_Stop(self._wait), *map(ctypes.addressof, self._tables), wanted_origin, -1, -1)
        self._address: int = _library().watch_new(ctypes.byref(self.controls))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        _library().watch_delete(self._address)

    def run(self, on_stop: Callable[[Position], bool] | None = None, timeout: float | None = None) -> NpuError | None:
        """Run the kernel, and give its fault. `on_stop` says at each stop whether the run goes on.

        The kernel runs on a thread of its own. So `on_stop` runs on the caller's thread and stack, and not in a
        simulated core's fiber: it gets Ctrl-C, may raise, and may use the device.
        """
        library = _library()
        args, observer = [*self.args, library.watch_probe(self._address)], library.watch_observer(self._address)
        with ThreadPoolExecutor(1, "npu-debugger") as pool:
            try:
                outcome = pool.submit(self.build.simulation.rehearse, args, observer, timeout)
                outcome.add_done_callback(lambda _: self._stops.put(None))
                while (position := self._stops.get()) is not None:
                    self._answers.put(on_stop is None or on_stop(position))
            finally:
                self.controls.is_cancelled = True
                self._answers.put(False)
        return outcome.result()

    def _wait(self, position: Any) -> bool:
        self._stops.put(Position.from_buffer_copy(position.contents))
        return self._answers.get()

    def storage(self, pointer: int) -> Storage:
        storage: Storage = _library().watch_storage(self._address, pointer).contents
        return storage

    def slot(self, core: Position, key: object) -> int | None:
        """The address that a core has exposed for a key of `DebugBuild.slots`."""
        number = self.build.slots.get(key)
        return None if number is None else _library().watch_slot(self._address, core.index, number)

    def kept(self, core: Position, name: str) -> Bytes:
        """It is empty if this core has not written the buffer."""
        found = self.build.kept.get(name)
        return Bytes() if found is None else _library().watch_kept(self._address, core.index, found[0])

    def unfinished_cores(self) -> Iterator[Position]:
        index = 0
        while found := _library().watch_unfinished(self._address, index):
            yield (position := Position.from_buffer_copy(found.contents))
            index = position.index + 1

    def first_origin(self, begin: int, end: int) -> Located:
        """Of the values between two addresses that the kernel has made NaN or infinite. The address is 0 for none."""
        found: Located = _library().watch_first_origin(self._address, begin, end)
        return found

    def culprit(self) -> tuple[Position, Result, list[Bytes]]:
        """After a run with `wanted_origin`: the core, the result, and the sources as they were before."""
        result = _library().watch_culprit_result(self._address)
        count = len(self.build.nan_probes.checks[result.check].sources)
        position = Position.from_buffer_copy(_library().watch_culprit_position(self._address).contents)
        return position, result, [_library().watch_culprit_source(self._address, index) for index in range(count)]


def _packed(check: Check) -> Iterator[int]:
    """The fields of `Check` in `native/nan_tracer.h`."""
    for roles in (check.sources, check.results):
        assert len(roles) <= _MOST_OPERANDS
        yield from (field for role in roles for field in (role.format, role.feeds, role.is_given))
        yield from (Format.OTHER, 0, 0) * (_MOST_OPERANDS - len(roles))
    yield from (check.run_format, check.is_partial)
