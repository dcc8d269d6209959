"""How a plugin teaches the migrator a `T.*` name."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from npu_core import plugins


@dataclass(frozen=True)
class MigrationRule:
    """While a kernel is read, `rewrite(T, *args, **kwargs)` is called in place of `T.<name>(*args, **kwargs)`.

    It says the same with other names of the GPU dialect, such as `T.abs` or `T.copy`, and returns the value of the
    call. The passes turn that into tile instructions. With `NotImplemented` it leaves the call to the next rule.
    """

    name: str
    rewrite: Callable[..., Any]


def rules() -> list[MigrationRule]:
    offered = plugins.manager().collect("npu_migration_rules")
    return [rule for rule in reversed(offered) if isinstance(rule, MigrationRule)]
