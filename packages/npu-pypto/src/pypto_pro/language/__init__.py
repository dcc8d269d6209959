"""The kernel language: `import pypto_pro.language as pl`. Plugins provide its names, through `npu_pl_names`."""

import functools as _functools
import typing as _typing

from npu_core import plugins as _plugins

if _typing.TYPE_CHECKING:  # For editors, which cannot ask the plugins.
    from npu_pypto.language import *  # noqa: F403


@_functools.lru_cache(maxsize=1)
def _collect(_implementations: tuple[_typing.Any, ...]) -> dict[str, object]:
    return dict(_plugins.manager().collect("npu_pl_names"))


def _names() -> dict[str, object]:
    return _collect(tuple(_plugins.manager().hook.npu_pl_names.get_hookimpls()))


def __getattr__(name: str) -> _typing.Any:
    if name == "__all__":
        return __dir__()
    if name not in (names := _names()):
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return names[name]


def __dir__() -> list[str]:
    return list(_names())
