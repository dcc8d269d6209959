"""How a `T.*` name is declared, and how it finds its meaning in the dialect of the kernel that uses it."""

from __future__ import annotations

import difflib
import functools
import inspect
import re
from collections.abc import Callable, Mapping
from contextvars import ContextVar
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NoReturn, TypeAlias, TypeVar

from npu_core import plugins
from npu_core.errors import UnsupportedError
from npu_tilelang_migrate.errors import TileLangError, UnknownNameError

if TYPE_CHECKING:
    from npu_tilelang_migrate.reader.statements import Reader

F = TypeVar("F", bound=Callable[..., Any])

DIALECTS = {"gpu": "GPU", "npuir": "npuir", "atree": "A tree"}
"""Each dialect's title, by the name of its subpackage."""

READER: ContextVar[Reader | None] = ContextVar("reader", default=None)


def reader() -> Reader:
    """The reader of the kernel that is being read."""
    if (current := READER.get()) is None:
        raise TileLangError("this can be used only inside a kernel", hint="move it into a `T.prim_func` or a `T.macro`")
    return current


Destination: TypeAlias = str | tuple[str, int] | tuple[str, str] | None
"""The parameter that an instruction writes, if any. A call that leaves it None works in place on its first argument.

A pair names two such parameters, or a `*args` parameter and a position from its end.
"""


@dataclass(frozen=True)
class Instruction:
    """A name whose calls become `Call`s. `lower` takes the dialect's lowering, and then the call's arguments."""

    lower: Callable[..., None]
    writes: Destination = None
    name: str = ""
    """The first of the names that it was declared with."""

    @functools.cached_property
    def signature(self) -> inspect.Signature:
        return inspect.Signature(list(inspect.signature(self.lower).parameters.values())[1:])


class Vocabulary(dict[str, Any]):
    """Definitions by name, such as `copy` or `tile.add`. Any but an `Instruction` is used as the value that it is."""

    def function(self, *names: str) -> Callable[[F], F]:
        """Declare a function that runs while the kernel is read. By default it keeps its own name."""

        def declare(function: F) -> F:
            self.update(dict.fromkeys(names or [function.__name__], function))
            return function

        return declare

    def instruction(self, *names: str, writes: Destination = None) -> Callable[[F], F]:
        """Declare an instruction by the function that lowers it. `writes` names the parameter that takes its result."""

        def declare(lower: F) -> F:
            declared = names or (lower.__name__,)
            self.update(dict.fromkeys(declared, Instruction(lower, writes, declared[0])))
            return lower

        return declare

    def refuse(self, *names: str, reason: str, hint: str = "") -> None:
        """Declare names that the dialect has, but that cannot run here."""

        def refusal(name: str, /, *args: Any, **kwargs: Any) -> NoReturn:
            raise UnsupportedError(f"`T.{name}` is not supported: {reason}", hint=hint)

        self.update({name: functools.partial(refusal, name) for name in names})


def vocabulary(dialect: str) -> Mapping[str, Any]:
    """Every name that the plugins give a dialect."""
    return _vocabulary(dialect, tuple(plugins.manager().hook.npu_tilelang_names.get_hookimpls()))


@functools.lru_cache(maxsize=8)
def _vocabulary(dialect: str, _implementations: tuple[object, ...]) -> dict[str, Any]:
    names = dict(plugins.manager().collect("npu_tilelang_names", dialect=dialect))
    return {group: Name(group) for name in names if (group := name.rpartition(".")[0])} | names


def star_names() -> set[str]:
    """What `from tilelang.language import *` binds, in any dialect."""
    return {name for dialect in DIALECTS for name in vocabulary(dialect)} - {"int", "float", "bool"}


def resolve(name: str, dialect: str) -> Any:
    """What `T.name` is in a dialect. An instruction stays a `Name`."""
    names = vocabulary(dialect)
    if name in names:
        return Name(name) if isinstance(names[name], Instruction) else names[name]
    others = [title for other, title in DIALECTS.items() if name in vocabulary(other)]
    close = difflib.get_close_matches(name, names, n=1)
    hint = f"is it `T.{close[0]}`?" if close else ""
    if others:
        hint = (
            f'it belongs to the {" and the ".join(others)} dialect. `target="npuir"` picks npuir, '
            "`is_npu=True` without it picks the A tree, and a kernel with neither is for the GPU"
        )
    raise UnknownNameError(f"the {DIALECTS[dialect]} dialect has no `T.{name}`", missing=name, hint=hint)


class _Immediate(int):
    """What a function such as `T.min` gives outside a kernel. TVM's constants have their number in `value`."""

    @property
    def value(self) -> int:
        return int(self)


@dataclass(frozen=True)
class Name:
    """`T.something` before a dialect has given it a meaning. `Name("")` is `T` itself."""

    path: str

    def __getattr__(self, attribute: str) -> Name:
        if attribute.startswith("_") and not re.fullmatch(r"__[a-z]+\d*", attribute):  # As in `T.__exp`.
            raise AttributeError(attribute)
        return Name(f"{self.path}.{attribute}".lstrip("."))

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if (current := READER.get()) is not None:
            return current.call(self, args, kwargs)
        for dialect in DIALECTS:
            definition = vocabulary(dialect).get(self.path)
            if callable(definition) and not isinstance(definition, Name):
                result = definition(*args, **kwargs)
                return _Immediate(result) if type(result) is int else result
        if not any(self.path in vocabulary(dialect) for dialect in DIALECTS):
            raise UnknownNameError(f"TileLang has no `T.{self.path}`", missing=self.path)
        raise TileLangError(f"`T.{self.path}` can be used only inside a kernel")


_ALSO_IN_TIR = "Cast IntImm FloatImm Select if_then_else reinterpret Min Max min max abs floordiv floormod truncdiv"
TIR_NAMES = {name: Name(name) for name in _ALSO_IN_TIR.split()} | {"const": Name("cast")}
"""The functions of `tvm.tir`, which later releases call `tvm.tirx`, that `T` has too."""
