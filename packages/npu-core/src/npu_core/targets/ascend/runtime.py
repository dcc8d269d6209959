"""Builds and loads the library that talks to torch_npu and to CANN."""

from __future__ import annotations

import ctypes
import functools
import hashlib
import importlib
from pathlib import Path

import torch

from npu_core import cache, device, hardware
from npu_core.base.logs import log
from npu_core.base.torch_versions import torch_npu_requirement
from npu_core.errors import CompileError, LoadError, TargetError, WrapperCompileError
from npu_core.targets.ascend import TARGET
from npu_core.targets.ascend.building import INCLUDE_DIR
from npu_core.targets.ascend.cann import find_cann
from npu_core.toolchain import find_compiler, load_library

_SOURCE = Path(__file__).with_name("runtime.cpp")
_LIBRARY = "ascend_runtime.so"
_FLAGS = ("-std=c++20", "-O1", "-DNDEBUG", "-fvisibility=hidden", "-w")


def require_chip() -> None:
    """Raise if there is no chip. The user asked for this target, so the simulator is not used in its place."""
    hint = "run `npu doctor`; `npu compile --target ascend` writes the sources without a chip"
    if hardware.chip_name() is None:
        raise TargetError(f"the target `{TARGET}` needs a chip, and CANN's runtime finds none here", hint=hint)
    if hardware.torch_npu_version() is None:
        raise TargetError(
            f"the target `{TARGET}` needs torch_npu, which is not installed",
            hint=f"install the extra `ascend`: pip install '{torch_npu_requirement()}'",
        )
    if device.is_simulated():
        raise TargetError(f"the target `{TARGET}` needs a chip, but this process has the simulated device", hint=hint)


@functools.cache
def runtime() -> ctypes.PyDLL:
    """Its functions keep the GIL, which torch_npu lets go of when its queue is full."""
    require_chip()
    package, home = Path(str(importlib.import_module("torch_npu").__file__)).parent, find_cann().home
    files = [path.read_bytes() for path in (_SOURCE, INCLUDE_DIR / "npu_launch.h")]
    build = (files, _FLAGS, torch.__version__, torch.__file__, hardware.torch_npu_version(), str(package), str(home))
    entry = cache.Entry("ascend_runtime", hashlib.sha256(repr(build).encode()).hexdigest()[:32], cache.library_root())
    try:
        library = load_library(cache.fetch(entry, functools.partial(_build, package, home)) / _LIBRARY)
    except LoadError:
        cache.discard(entry)
        library = load_library(cache.fetch(entry, functools.partial(_build, package, home)) / _LIBRARY)
    library.npu_runtime.restype, library.npu_take_exception.restype = ctypes.c_void_p, ctypes.c_bool
    torch.npu.init()  # type: ignore[attr-defined]
    if status := library.npu_watch_exceptions():
        log.warning(f"CANN refused to report device exceptions ({status}), so a kernel that faults will not be named.")
    return library


def _build(package: Path, home: Path, folder: Path) -> None:
    from torch.utils import cpp_extension  # Slow to import, and only a build needs it.

    log.info("Building the launcher for torch_npu. This happens once, and takes about half a minute.")
    headers = [INCLUDE_DIR, package / "include", package / "include/third_party/acl/inc", home / "include"]
    libraries = [package / "lib", home / "lib64", *cpp_extension.library_paths()]
    flags = [*_FLAGS, f"-D_GLIBCXX_USE_CXX11_ABI={int(torch.compiled_with_cxx11_abi())}"]
    flags += [f"-I{path}" for path in (*headers, *cpp_extension.include_paths())]
    flags += [flag for path in libraries for flag in (f"-L{path}", f"-Wl,-rpath,{path}")]
    flags += ["-ltorch_npu", "-lascendcl", "-ltorch_cpu", "-lc10"]
    try:
        find_compiler().build_library([str(_SOURCE)], _LIBRARY, flags, folder)
    except CompileError as error:
        raise WrapperCompileError(error.diagnostic.message, hint=error.diagnostic.hint) from None
