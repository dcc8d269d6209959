"""Keeps the writers of recent outputs under a hash of their values, so that any copy of a result finds them.

When all kernels are sanitized, the records also go to the user's cache folder, for `npu compare`. They are a
cache: one that is damaged or of another version counts as missing.
"""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import itertools
import json
import os
import threading
import weakref
from pathlib import Path
from typing import Any

import safetensors
import safetensors.numpy
import torch

from npu_core import cache
from npu_core.diagnostics import Location
from npu_core.logs import log
from npu_debug.sanitizer import observer, switches
from npu_debug.sanitizer.writers import Step, Writers

VERSION = 1
_MOST_RECORDS = 512
_MOST_BYTES = 128 << 20
_SAVES_BETWEEN_PRUNES = 64

_lock = threading.Lock()
_recent: dict[str, Writers] = {}
_recent_bytes = 0
_by_storage: weakref.WeakKeyDictionary[torch.UntypedStorage, tuple[object, Writers]] = weakref.WeakKeyDictionary()
_saves = itertools.count()


def writers_of(tensor: torch.Tensor) -> Writers | None:
    """The writers of the last sanitized output that had exactly these values, or None if none is known."""
    prefix = _prefix(tensor)
    # The hash needs the sanitizer's library, which is not worth building when nothing can match.
    if not any(key.startswith(prefix) for key in list(_recent)) and not any(_folder().glob(f"{prefix}*")):
        return None
    key = _key(tensor.detach().cpu())
    return _recent.get(key) or _load(_folder() / key)


def remember(tensor: torch.Tensor, writers: Writers) -> None:
    """Note what a launch on the simulator has just written to `tensor`."""
    global _recent_bytes
    key, storage = _key(tensor), tensor.untyped_storage()
    # Kernels do not count as changes to a tensor, so an equal version means that torch has not written it.
    state = tensor.data_ptr(), writers.shape, writers.strides, tensor.dtype, tensor.is_inference() or tensor._version
    with _lock:
        state_before, earlier = _by_storage.get(storage, (None, writers))
        writers = writers.over(earlier) if state == state_before else writers
        _by_storage[storage] = state, writers
        _recent_bytes += writers.ranges.nbytes - (_recent.pop(key).ranges.nbytes if key in _recent else 0)
        _recent[key] = writers
        while len(_recent) > _MOST_RECORDS or (_recent_bytes > _MOST_BYTES and len(_recent) > 1):
            _recent_bytes -= _recent.pop(next(iter(_recent))).ranges.nbytes
    if switches.SANITIZE.get():
        try:
            _save(_folder() / key, writers.compacted())
        except OSError as error:
            _warn_once(_folder(), error.strerror)


def _folder() -> Path:
    return cache.library_root() / ".writers"


def _prefix(tensor: torch.Tensor) -> str:
    return f"{str(tensor.dtype).removeprefix('torch.')}-{tensor.numel()}-"


def _key(tensor: torch.Tensor) -> str:
    dense = tensor if tensor.is_contiguous() else tensor.detach().cpu().contiguous()
    return f"{_prefix(dense)}{observer.fingerprint(dense.data_ptr(), dense.nbytes):016x}"


def _save(path: Path, writers: Writers) -> None:
    plain = {field.name: getattr(writers, field.name) for field in dataclasses.fields(writers) if field.repr}
    steps = [(kernel, op, place and dataclasses.asdict(place)) for kernel, op, place in writers.steps]
    description = json.dumps({"version": VERSION, "steps": steps, **plain})
    if not path.parent.is_dir():
        for folder in (cache.library_root(), path.parent):
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    scratch = path.with_name(f".{os.getpid()}-{threading.get_ident()}")
    scratch.write_bytes(safetensors.numpy.save({"ranges": writers.ranges}, {"writers": description}))
    scratch.replace(path)
    if next(_saves) % _SAVES_BETWEEN_PRUNES == 0:
        _prune(path.parent)


def _prune(folder: Path) -> None:
    with contextlib.suppress(FileNotFoundError):  # Another process is pruning too.
        newest_first = sorted(os.scandir(folder), key=lambda entry: -entry.stat().st_mtime)
        sizes = itertools.accumulate(entry.stat().st_size for entry in newest_first)
        for rank, (entry, size) in enumerate(zip(newest_first, sizes, strict=True)):
            if rank >= _MOST_RECORDS or (rank and size > _MOST_BYTES):
                os.unlink(entry)


def _load(path: Path) -> Writers | None:
    try:
        with safetensors.safe_open(path, "numpy") as file:
            described, ranges = json.loads(file.metadata()["writers"]), file.get_tensor("ranges")
        if described.pop("version") != VERSION:
            return None
        steps = tuple(Step(kernel, op, _location(place)) for kernel, op, place in described.pop("steps"))
        layout = {name: tuple(described[name]) for name in ("shape", "strides")}
        return Writers(**described | layout, ranges=ranges, steps=steps)
    except (OSError, safetensors.SafetensorError, ValueError, KeyError, TypeError):
        return None


def _location(place: dict[str, Any] | None) -> Location | None:
    return None if place is None else dataclasses.replace(Location(**place), caller=_location(place["caller"]))


@functools.cache
def _warn_once(folder: Path, reason: str | None) -> None:
    log.warning(f"`npu compare` will not know who wrote this run's results: {folder} cannot be written ({reason})")


os.register_at_fork(before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release)
