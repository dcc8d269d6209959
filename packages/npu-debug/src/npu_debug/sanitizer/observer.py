"""The sanitizer's C++, which lies in `native/`, as Python sees it."""

from __future__ import annotations

import ctypes
import functools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple, Self

import numpy as np
import numpy.typing as npt

from npu_core import simulator
from npu_core.chips import Arch, Chip, Pipe
from npu_debug.sanitizer.repetition import Repetition
from npu_debug.sanitizer.scalar_flow import Flow
from npu_debug.sanitizer.switches import LIBRARY
from npu_debug.sanitizer.unwritten import Suspect


class _Bytes(ctypes.Structure):
    _fields_ = (("data", ctypes.c_void_p), ("size", ctypes.c_int64))

    def copy(self) -> bytes:
        return ctypes.string_at(self.data, self.size) if self.size else b""


class Observation(NamedTuple):
    """A finding, with sites in place of source lines. `other_site` is -1 where there is none."""

    kind: str
    severity: str
    site: int
    other_site: int
    hits: int
    message: str
    related: str
    hint: str


@functools.cache
def _library() -> ctypes.PyDLL:
    library = simulator.load_plugin_library(*LIBRARY)
    pointer, size, flag = ctypes.c_void_p, ctypes.c_int64, ctypes.c_bool
    signatures: list[tuple[Any, ...]] = [
        (library.sanitizer_new, pointer, flag, flag, flag, pointer, ctypes.c_int, pointer, ctypes.c_int),
        (library.sanitizer_limit, None, pointer, size),
        (library.sanitizer_is_partial, flag, pointer),
        (library.sanitizer_set_chip, None, pointer, ctypes.c_uint, flag),
        (library.sanitizer_allow_equal_stores, None, pointer),
        (library.sanitizer_delete, None, pointer),
        (library.sanitizer_findings, _Bytes, pointer),
        (library.sanitizer_writers, _Bytes, pointer, ctypes.c_int, size),
        (library.sanitizer_fingerprint, ctypes.c_uint64, pointer, size),
    ]
    for function, result, *arguments in signatures:
        function.restype, function.argtypes = result, arguments
    return library


def fingerprint(address: int, size: int) -> int:
    """A quick hash of host memory."""
    return int(_library().sanitizer_fingerprint(address, size))


class Observer:
    """Watches one launch, within a `with` block."""

    def __init__(
        self,
        check_overlaps: bool,
        repetition: Repetition,
        flows: Sequence[Flow],
        suspects: Mapping[int, Suspect],
        most_work: int,
    ) -> None:
        """`suspects` has the tensors that may hold unwritten bytes, by their number among the kernel's pointers."""
        self._suspects = suspects  # The native table points into them.
        numbers = np.array(flows, np.intc)
        rows = [(at, *sizes, written.ctypes.data, len(written)) for at, (*sizes, written) in suspects.items()]
        table = np.array(rows, np.int64)
        self.address: int = _library().sanitizer_new(
            check_overlaps, *repetition, numbers.ctypes.data, len(flows), table.ctypes.data, len(table)
        )
        _library().sanitizer_limit(self.address, most_work)

    @property
    def is_partial(self) -> bool:
        return bool(_library().sanitizer_is_partial(self.address))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        _library().sanitizer_delete(self.address)

    def set_chip(self, chip: Chip) -> None:
        """Barriers are checked, and a full event counter is an error, on chips where such kernels have failed."""
        is_a3 = chip.arch is Arch.A3
        overlapping = sum(1 << number for number, pipe in enumerate(Pipe) if pipe not in chip.in_order_pipes)
        _library().sanitizer_set_chip(self.address, overlapping if is_a3 else 0, is_a3)

    def allow_equal_stores(self) -> None:
        _library().sanitizer_allow_equal_stores(self.address)

    def observations(self) -> Iterator[Observation]:
        texts = _library().sanitizer_findings(self.address).copy().decode(errors="replace").split("\0")[:-1]
        width = len(Observation._fields)
        for start in range(0, len(texts), width):
            kind, severity, site, other_site, hits, *description = texts[start : start + width]
            yield Observation(kind, severity, int(site), int(other_site), int(hits), *description)

    def written_ranges(self, pointer: int, size: int) -> npt.NDArray[np.int64]:
        """Who last wrote the first `size` bytes behind the kernel's nth pointer, as `Writers.ranges` has it."""
        return np.frombuffer(_library().sanitizer_writers(self.address, pointer, size).copy(), np.int64).reshape(-1, 4)
