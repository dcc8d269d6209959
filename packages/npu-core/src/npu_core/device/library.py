"""Builds and loads the C++ half of the device. Importing this module does not import torch."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import hashlib
import importlib.util
import platform
from pathlib import Path

from npu_core import cache
from npu_core.base.logs import log
from npu_core.errors import NpuError
from npu_core.libraries import Library

_SOURCES = Path(__file__).with_name("csrc")
# -O1 would make the build a quarter longer for next to nothing: an eager operator spends its time in torch.
_FLAGS = ("-std=c++20", "-Og", "-DNDEBUG", "-fvisibility=hidden", "-fvisibility-inlines-hidden", "-w", "-s")
# Every supported torch has the C++11 ABI.
_TORCH_FLAGS = ("-D_GLIBCXX_USE_CXX11_ABI=1", "-lc10", "-ltorch_cpu", "-ltorch_python")


@functools.cache
def load_library() -> ctypes.PyDLL:
    """The device library for this torch. Its functions keep the GIL while they run."""
    if not is_built():
        _announce_build()
    library = ctypes.PyDLL(str(_library().fetch()))
    library.npu_device_start.restype = ctypes.c_char_p
    return library


def is_built() -> bool:
    return _library().is_built()


def build_ahead() -> None:
    """In a first run, have the device built while torch is imported. `load_library` raises any error."""
    with contextlib.suppress(NpuError, OSError):
        if not is_built() and _has_own_headers():
            _announce_build()
            _library().build_ahead(is_urgent=True)  # The script cannot go on without it.


def _library() -> Library:
    entry = cache.Entry("torch_device", _digest(), root=cache.library_root())
    return Library(entry, "libnpu_device.so", [_SOURCES / "device.cpp"], _list_flags)


@functools.cache
def _announce_build() -> None:
    log.info("Building the simulated npu device. This happens once, and takes about 15 seconds.")


@functools.cache
def _torch_folder() -> Path:
    spec = importlib.util.find_spec("torch")
    if spec is None or spec.origin is None:
        raise FileNotFoundError("torch is not installed")
    return Path(spec.origin).resolve().parent


@functools.cache
def _digest() -> str:
    # The compiler is left out: any build serves, and a warm start then needs no compiler at all.
    build = (str(_torch_folder()), platform.machine(), platform.libc_ver(), _FLAGS, _TORCH_FLAGS)
    digest = hashlib.sha256(repr(build).encode())
    for path in [_torch_folder() / "version.py", *sorted([*_SOURCES.glob("*.cpp"), *_SOURCES.glob("*.h")])]:
        digest.update(path.read_bytes())
    return digest.hexdigest()


def _has_own_headers() -> bool:
    """Whether torch's folder holds its headers and libraries, as a wheel's does. conda keeps them elsewhere."""
    files = (_torch_folder() / name for name in ("include/ATen/ATen.h", "lib/libtorch_cpu.so"))
    return all(file.exists() and file == file.resolve() for file in files)


def _list_flags() -> list[str]:
    includes, libraries = [str(_torch_folder() / "include")], [str(_torch_folder() / "lib")]
    if not _has_own_headers():
        from torch.utils import cpp_extension

        includes, libraries = cpp_extension.include_paths(), cpp_extension.library_paths()
    return [*_FLAGS, *(f"-I{path}" for path in includes), *(f"-L{path}" for path in libraries), *_TORCH_FLAGS]
