"""The errors for names and modules of torch_npu that the simulated device lacks."""

from __future__ import annotations

import sys
from collections.abc import Callable
from types import ModuleType
from typing import NoReturn

_PACKAGES = ("torch_npu.", "torch.npu.", "torchair.", "npugraph_ex.")
_PUBLIC_NAMES = {f"{__package__}.torch_npu.": "torch_npu.", f"{__package__}.npu.": "torch.npu."}
"""`from package import name` looks for the module under the name that the package has in the toolkit."""


def not_provided(module: str, name: str) -> AttributeError:
    """An AttributeError, so that scripts can still probe with `hasattr`."""
    return AttributeError(
        f"{module}.{name} is not provided by npu-toolkit's simulated device. "
        "If the real torch_npu has it, it needs that package and an Ascend chip."
    )


def missing_names(module: str) -> Callable[[str], NoReturn]:
    """A `__getattr__` for a module."""

    def __getattr__(name: str) -> NoReturn:
        raise not_provided(module, name)

    return __getattr__


def explain_missing_names(module: ModuleType, name: str) -> None:
    """torch_npu has packages where the stand-in has modules. With a `__path__`, their imports reach the finders too."""
    vars(module).setdefault("__getattr__", missing_names(name))
    vars(module).setdefault("__path__", [])


class MissingModules:
    """The last of Python's finders, which explains why the others have found no such module of torch_npu."""

    def find_spec(self, name: str, path: object = None, target: object = None) -> None:
        for own, public in _PUBLIC_NAMES.items():
            name = name.replace(own, public)
        if not name.startswith(_PACKAGES):
            return
        # `importlib.util.find_spec` asks the finders too, and scripts that probe with it expect None.
        importer = sys._getframe(2)
        if importer.f_code.co_name != "_find_and_load_unlocked":
            return
        # `from package import name` would swap an error that has this module's name for a bare ImportError.
        while importer.f_back and importer.f_globals is importer.f_back.f_globals:
            importer = importer.f_back
        own_name = None if importer.f_code.co_name == "_handle_fromlist" else name
        package, _, last = name.rpartition(".")
        raise ModuleNotFoundError(f"No module named {name!r}: {not_provided(package, last)}", name=own_name)
