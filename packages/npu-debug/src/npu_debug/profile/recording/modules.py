"""Names for a script's modules, such as `GPT.blocks.0.attention`."""

from __future__ import annotations

import itertools
import weakref
from collections.abc import Sequence

from torch.nn import Module
from torch.utils.weak import WeakIdKeyDictionary

from npu_core.torch_compat.profiling import COMPILED_CHILD


class ModuleNames:
    """An outermost module goes by its class, and any other by its path from there. No module is kept alive."""

    def __init__(self) -> None:
        self._names = WeakIdKeyDictionary()
        self._roots = weakref.WeakValueDictionary[str, Module]()

    def of(self, running: Sequence[Module]) -> str:
        """The name of the last of these modules, each of which has called the next."""
        if running and running[0] not in self._names:
            self._name_tree(running[0])
        name = ""
        for caller, module in zip([None, *running], running, strict=False):
            name = self._names.get(module) or self._names.get(_original(module)) or _below(name, caller, module)
        return name

    def _name_tree(self, root: Module) -> None:
        name = self._names.get(_original(root)) or self._new_root(_original(root))
        for path, module in root.named_modules():
            self._names[module] = _joined(name, path)

    def _new_root(self, module: Module) -> str:
        """Two models of one class are told apart. A module that is made anew in each step keeps one name."""
        kind = type(module).__name__
        candidates = itertools.chain([kind], (f"{kind} #{number}" for number in itertools.count(2)))
        name = next(candidate for candidate in candidates if candidate not in self._roots)
        self._roots[name] = module
        return name


def _below(name: str, caller: Module | None, module: Module) -> str:
    """A module that is no part of the model may serve many callers, so it is named anew for each."""
    paths = (path for path, part in caller.named_modules() if part is module) if caller is not None else iter(())
    return _joined(name, next(paths, type(_original(module)).__name__))


def _original(module: Module) -> Module:
    """The user's module, if `torch.compile` has wrapped it."""
    return dict(module.named_children()).get(COMPILED_CHILD, module)


def _joined(name: str, path: str) -> str:
    return ".".join([name, *(part for part in path.split(".") if part not in ("", COMPILED_CHILD))])
