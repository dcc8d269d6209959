"""What a file shows of how a kernel is called, for `--verify` to start from."""

from __future__ import annotations

import ast
import bisect
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from npu_tilelang_migrate.host.values import TorchDType
from npu_tilelang_migrate.migrate.read.site import Site, title


@dataclass(frozen=True)
class Calling:
    owner: str = ""
    """The class, if the kernel stands in a method."""
    method: str = ""
    values: Mapping[str, Any] = field(default_factory=dict)
    """The arguments that the file gives its factories, as far as they can be worked out without running it."""
    out_idx: Sequence[int] = ()
    tensors: Sequence[str] | None = None
    """For the eager style, the parameters that are passed at run time."""
    constants: Sequence[str] = ()
    """For the eager style, the names of its `T.const`."""

    @classmethod
    def of(cls, site: Site) -> Calling:
        values = max((_values(site, at) for at in range(len(site.builds))), key=len)
        body, build = site.file.tree.body, site.builds[0]
        top = body[bisect.bisect_left(body, site.node.lineno, key=lambda statement: statement.end_lineno or 0)]
        owner, method = (top.name, title(build)) if isinstance(top, ast.ClassDef) else ("", "")
        if site.eager is None:
            return cls(owner, method, values, build.out_idx)
        return cls(owner, method, values, (), list(site.eager.inputs), list(site.eager.constants.values()))


def _values(site: Site, at: int) -> dict[str, Any]:
    build, example = site.builds[at], site.examples[at]
    # An outer factory may have returned by the time that an inner one is called.
    parameters = (one.arg for factory in build.factories for one in (*factory.args.args, *factory.args.kwonlyargs))
    found = {name: example.value(name) for name in parameters} | dict(build.arguments)
    if site.eager is not None:
        found |= {key: example.value(name) for name, key in site.eager.constants.items()}
    return {name: value for name, value in found.items() if is_plain(value)}


def is_plain(value: object) -> bool:
    if isinstance(value, list | tuple):
        return all(map(is_plain, value))
    return isinstance(value, int | float | str | TorchDType | None)
