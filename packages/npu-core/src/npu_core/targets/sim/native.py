"""Builds and loads native code: the runtime library, kernels and observers."""

from __future__ import annotations

import ctypes
import enum
import functools
import hashlib
import os
from collections.abc import Sequence
from pathlib import Path

from npu_core import cache
from npu_core.errors import LoadError
from npu_core.libraries import Library
from npu_core.pipeline import Options, wrapper
from npu_core.toolchain import Compiler, find_compiler, load_library

INCLUDE_DIR = Path(__file__).parent / "include"
_RUNTIME_DIR = Path(__file__).parent / "runtime"
_PRODUCT_SOURCE = _RUNTIME_DIR / "product.cpp"
_MATMUL_SYMBOL = b"_ZN3npu6matmulE"
"""How the mangled name of `npu::matmul` starts. A library that calls the function holds that name."""

# The first two keep results the same on every host; the third makes integers wrap, as they do on the chip.
_MEANING_FLAGS = ("-ffp-contract=off", "-fno-math-errno", "-fwrapv", "-fno-strict-aliasing")
# The cache tells a corrupt library from one that was built by hand by its build ID, which not all linkers add.
_COMMON_FLAGS = (*_MEANING_FLAGS, "-fvisibility=hidden", "-Wno-psabi", "-Wl,--build-id")
# A kernel finds the runtime and the C library in the process, which spares it most of the link.
_KERNEL_FLAGS = ("-fno-exceptions", "-fno-rtti", "-fno-plt", "-fno-tree-vectorize", "-nostdlib", "-lgcc")


class Status(enum.IntEnum):
    """`npu::Status`: what became of a launch or a wait."""

    DONE = 0
    FAULT = 1
    ALIASED = 2
    INTERRUPTED = 3
    EARLIER_FAULT = 4


def identity(options: Options) -> str:
    """What shapes a kernel's library, besides its sources."""
    return f"{_headers_digest()} {find_compiler().identity()} {' '.join(_kernel_flags(options))}"


def compile_kernel(source: str, library: str, options: Options, folder: Path) -> None:
    compiler = find_compiler()
    compiler.build_library([source], library, [*_kernel_flags(options), *_host_flags(compiler)], folder)


def wrapper_source() -> str:
    return wrapper.with_command(Path(__file__).with_name(wrapper.SOURCE), _wrapper_flags())


def compile_wrapper(folder: Path) -> None:
    wrapper.compile_in(folder, _wrapper_flags(), _headers_digest())


def last_report() -> str:
    """The report of this thread's last fault."""
    return str(runtime().npu_last_report().decode(errors="replace"))


def load_kernel(path: Path) -> ctypes.PyDLL:
    if os.path.isfile(path) and os.access(path, os.R_OK) and _MATMUL_SYMBOL in path.read_bytes():
        _load_products(find_compiler())
    runtime()
    return load_library(path)


def runtime() -> ctypes.PyDLL:
    """The runtime library, which is built once for a user and a host."""
    return _runtime(find_compiler())


def load_plugin_library(name: str, sources: Sequence[Path], flags: Sequence[str] = ()) -> ctypes.PyDLL:
    """Build C++ files against the simulator's headers, once for a user and a host, and load them.

    The compiler gets `flags` after the usual ones.
    """
    library = plugin_library(name, sources, flags)
    if not runtime_library().is_built():
        library.build_ahead()
    runtime()
    return _load(library, os.RTLD_LOCAL)


def plugin_library(name: str, sources: Sequence[Path], flags: Sequence[str] = ()) -> Library:
    """What `load_plugin_library` loads, for the hook `npu_libraries`."""
    return _library(name, sources, flags)


def runtime_library() -> Library:
    return _library("simulator", sorted(set(_RUNTIME_DIR.glob("*.cpp")) - {_PRODUCT_SOURCE}), ("-fopenmp",))


@functools.cache
def _load_products(_compiler: Compiler) -> None:
    load_plugin_library("products", [_PRODUCT_SOURCE])


@functools.cache
def _runtime(_compiler: Compiler) -> ctypes.PyDLL:
    library = _load(runtime_library(), os.RTLD_GLOBAL)
    python = ctypes.pythonapi
    library.npu_attach_python(python.PyEval_SaveThread, python.PyEval_RestoreThread, python.PyErr_CheckSignals)
    library.npu_last_report.restype = ctypes.c_char_p
    return library


def _library(name: str, sources: Sequence[Path], extra_flags: Sequence[str]) -> Library:
    compiler = find_compiler()
    flags = ["-O2", *_COMMON_FLAGS, *extra_flags]
    headers = sorted({header for source in sources for header in source.parent.glob("*.h")})
    digest = _digest([*sources, *headers], _headers_digest(), compiler.identity(), *flags)
    entry = cache.Entry(name, digest, cache.library_root())
    return Library(entry, f"{name}.so", sources, lambda: [*flags, *_host_flags(compiler)])


def _load(library: Library, mode: int) -> ctypes.PyDLL:
    try:
        return load_library(library.fetch(), mode)
    except LoadError:
        cache.discard(library.entry)
        return load_library(library.fetch(), mode)


def _kernel_flags(options: Options) -> list[str]:
    # Without tail calls, the return address of a failing check always lies in the kernel.
    level = ["-O2" if options.mode == "fast" else "-O1", "-fno-optimize-sibling-calls"]
    return [*level, *(["-gdwarf-4"] if options.debug_info else []), *_COMMON_FLAGS, *_KERNEL_FLAGS]


def _wrapper_flags() -> list[str]:
    return ["-Wall", "-O2", *_COMMON_FLAGS, *_KERNEL_FLAGS, f"-I{INCLUDE_DIR}"]


def _host_flags(compiler: Compiler) -> list[str]:
    return [*compiler.arch_flags(), f"-I{INCLUDE_DIR}"]


@functools.cache
def _headers_digest() -> str:
    return _digest(sorted(INCLUDE_DIR.rglob("*.h")))


def _digest(files: Sequence[Path], *words: str) -> str:
    return hashlib.sha256(repr(([path.read_bytes() for path in files], words)).encode()).hexdigest()[:32]
