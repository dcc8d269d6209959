"""The import hook that answers for stand-in modules."""

from __future__ import annotations

import os
import sys
from importlib import import_module
from importlib.machinery import ModuleSpec

from npu_core import run_environment
from npu_core.standins import uncaught

TYPE_CHECKING = False  # Importing `typing` would double the cost of starting Python.
if TYPE_CHECKING:
    from collections.abc import Mapping, Sequence
    from types import FrameType, ModuleType

_DEVICE = "torch_npu"
_TRITON = "triton"
_GPU_DRIVERS = ("/dev/nvidiactl", "/dev/kfd")
_AUTOLOAD = "TORCH_DEVICE_BACKEND_AUTOLOAD"
DEVICE_NAMES = (_DEVICE, "torchair", "npugraph_ex", "tbe")
"""torch_npu and the packages that come with it or with CANN. Their stand-ins serve only the simulator."""
_TOOLKIT_NAMES = (*DEVICE_NAMES, "pypto", "tilelang", _TRITON)
"""Plugins are asked about these even if they were installed after `npu enable`."""


def activate(standins: Mapping[str, str], *, forced: bool) -> None:
    """Serve `standins` in this process. Unless they are `forced`, a real package that imports wins."""
    active = [finder for finder in sys.meta_path if isinstance(finder, StandinFinder)]
    if any(finder.forced >= forced for finder in active):
        return
    sys.meta_path[:] = [StandinFinder(standins, forced), *(finder for finder in sys.meta_path if finder not in active)]
    uncaught.install()


def activate_for_run() -> None:
    """Serve what `npu run` asked for."""
    run_environment.at_start = dict(os.environ)
    pairs = (pair.partition("=") for pair in os.environ.get(run_environment.RUN_VARIABLE, "").split(",") if pair)
    activate({name: package for name, _, package in pairs}, forced=True)

    from npu_core.tracing import texts

    texts.watch_imports()
    texts.keep_file(os.path.abspath(sys.argv[0]))


def find_real(name: str) -> ModuleSpec | None:
    """The installed top-level module `name`. A folder that merely has this name does not count."""
    for finder in sys.meta_path:
        if not isinstance(finder, StandinFinder) and hasattr(finder, "find_spec"):
            spec = finder.find_spec(name, None)
            if spec is not None and spec.origin is not None:
                return spec
    return None


class StandinFinder:
    """Finds and loads a stand-in and its submodules as the very module objects that serve them."""

    def __init__(self, standins: Mapping[str, str], forced: bool) -> None:
        self.standins = dict(standins)
        self.forced = forced
        self._autoloads = forced and _DEVICE in standins
        self._trying_real: set[str] = set()

    def find_spec(self, name: str, path: Sequence[str] | None = None, target: object = None) -> ModuleSpec | None:
        top, dot, rest = name.partition(".")
        if name == "torch" and self._autoloads:
            return _autoloading(find_real(name))
        if dot:
            package = self.standins.get(top)
            if package is None or top not in sys.modules or sys.modules[top] is not sys.modules.get(package):
                return None
            return self._alias_of_submodule(name, f"{package}.{rest}")
        if name in self._trying_real or not self._offers(name):
            return None
        spec = ModuleSpec(name, self, is_package=True)  # type: ignore[arg-type]
        if name == _TRITON:
            return self._triton(spec)
        if not self.forced and (real := find_real(name)):
            spec.origin, spec.submodule_search_locations = real.origin, real.submodule_search_locations
        return spec

    def create_module(self, spec: ModuleSpec) -> None:
        # The work is done here, before Python puts a placeholder where other threads could find it.
        top, dot, rest = spec.name.partition(".")
        spec.loader_state = import_module(f"{self.standins[top]}.{rest}") if dot else self._load(top)

    def exec_module(self, placeholder: ModuleType) -> None:
        assert placeholder.__spec__ is not None
        sys.modules[placeholder.__name__] = placeholder.__spec__.loader_state

    def _triton(self, standin: ModuleSpec) -> ModuleSpec | None:
        """pip's torch brings the GPU's Triton with it. An installed Triton that can run here is left alone.

        Otherwise torch's own probes find no Triton at all: they would take the stand-in for one that compiles graphs,
        or import the GPU's, or a folder beside the script, under the name that scripts need.
        """
        real = find_real(_TRITON)
        if real is not None and os.path.isdir(os.path.join(os.path.dirname(real.origin or ""), "backends", "ascend")):
            from npu_core.standins.offers import is_simulated

            if not is_simulated():
                return None
        elif real is not None and not self.forced and any(map(os.path.exists, _GPU_DRIVERS)):
            return None
        importer, is_search = _importer()
        if importer.partition(".")[0] != "torch":
            return standin
        if is_search:
            return None
        raise ModuleNotFoundError(f"No module named {_TRITON!r}", name=_TRITON)

    def _offers(self, name: str) -> bool:
        if name not in self.standins and name in _TOOLKIT_NAMES and not self.forced:
            from npu_core.standins.offers import offered

            self.standins.update(offered())
        return name in self.standins and find_real(self.standins[name].partition(".")[0]) is not None

    def _alias_of_submodule(self, name: str, served_by: str) -> ModuleSpec | None:
        from importlib.util import find_spec

        exists = served_by in sys.modules or find_spec(served_by) is not None
        return ModuleSpec(name, self) if exists else None  # type: ignore[arg-type]

    def _load(self, name: str) -> ModuleType:
        failure = None
        if not self.forced and name != _TRITON and find_real(name):
            try:
                return self._load_real(name)
            except Exception as error:
                failure = error

        from npu_core.base.logs import log
        from npu_core.standins.offers import check_configuration, is_simulated

        check_configuration()
        if name in DEVICE_NAMES and not is_simulated():
            raise failure or ModuleNotFoundError(f"No module named {name!r}, which a device target needs", name=name)
        if failure is not None:
            log.warning(f"The installed {name} does not import, so its stand-in is used: {failure}")
        if name == _DEVICE:
            if "torch" not in sys.modules:
                _build_device_ahead()
            with _WithoutRealAutoload():
                import_module("torch")
        module = import_module(self.standins[name])
        if name != _DEVICE and self._autoloads and "torch" in sys.modules:
            _autoload()
        return module

    def _load_real(self, name: str) -> ModuleType:
        self._trying_real.add(name)
        try:
            return import_module(name)
        except Exception:
            for loaded in [loaded for loaded in sys.modules if loaded.startswith(f"{name}.")]:
                del sys.modules[loaded]
            raise
        finally:
            self._trying_real.discard(name)


def _importer() -> tuple[str, bool]:
    """The module whose import is being answered, and whether it only asks `importlib.util.find_spec`."""
    frame: FrameType | None = sys._getframe()
    modules = []
    while frame is not None:
        modules.append(module := str(frame.f_globals.get("__name__")))
        if not module.startswith((__name__, "importlib", "_frozen_importlib")):
            break
        frame = frame.f_back
    return modules[-1], "importlib.util" in modules


class _WithoutRealAutoload:
    """Keeps `import torch` from loading an installed torch_npu, which fails where there is no CANN."""

    def __enter__(self) -> None:
        self.before = os.environ.get(_AUTOLOAD)
        if find_real(_DEVICE):
            os.environ[_AUTOLOAD] = "0"

    def __exit__(self, *error: object) -> None:
        os.environ.pop(_AUTOLOAD, None)
        if self.before is not None:
            os.environ[_AUTOLOAD] = self.before


def _autoloading(spec: ModuleSpec | None) -> ModuleSpec | None:
    """Make torch's `spec` bring the stand-in in afterwards, as torch does with the real torch_npu."""
    if spec is None or spec.loader is None:
        return spec
    execute = spec.loader.exec_module

    def exec_module(module: ModuleType) -> None:
        if _will_autoload():
            _build_device_ahead()
        with _WithoutRealAutoload():
            execute(module)
        _autoload()

    spec.loader.exec_module = exec_module  # type: ignore[method-assign]
    return spec


def _build_device_ahead() -> None:
    """In a first run, the device is built while torch is imported."""
    import_module("npu_core.device.library").build_ahead()


def _autoload() -> None:
    if _will_autoload():
        import_module(_DEVICE)


def _will_autoload() -> bool:
    frame: FrameType | None = sys._getframe()
    while frame is not None:
        # When the core itself imports torch it may be half imported, and it brings the device up on its own.
        if frame.f_globals is not globals() and str(frame.f_globals.get("__name__")).startswith("npu_core."):
            return False
        frame = frame.f_back
    return os.environ.get(_AUTOLOAD, "1") == "1"
