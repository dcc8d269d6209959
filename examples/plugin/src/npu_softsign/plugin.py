"""The hooks. Every `npu` command imports this file, so each hook imports what it needs by itself.

That also keeps the front ends optional: a hook of one that is not installed is never called.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any

from npu_core.hookspecs import hookimpl

if TYPE_CHECKING:
    from npu_core.device.operators import Operator
    from npu_core.ops import Instruction
    from npu_core.pipeline import Pass


@hookimpl
def npu_instructions() -> Iterable[Instruction]:
    from npu_softsign.instruction import SOFTSIGN

    return [SOFTSIGN]


@hookimpl
def npu_passes() -> Iterable[Pass]:
    from npu_softsign.fusion import FUSE_SOFTSIGN

    return [FUSE_SOFTSIGN]


@hookimpl
def npu_lowerings() -> Iterable[tuple[str, Callable[..., Any]]]:
    from npu_softsign.operators import lower_softsign

    return [("npu_softsign::softsign", lower_softsign)]


@hookimpl
def npu_operators() -> Iterable[Operator]:
    from npu_softsign.device_operator import npu_softsign

    return [npu_softsign]


@hookimpl
def npu_pl_names() -> Iterable[tuple[str, object]]:
    from npu_softsign.pypto import softsign

    return [("softsign", softsign)]


@hookimpl
def npu_lint_rules() -> Iterable[object]:
    from npu_softsign.lint import SoftsignInHalf

    return [SoftsignInHalf()]


@hookimpl
def npu_migration_rules() -> Iterable[object]:
    from npu_softsign.migration import EXTERN_SOFTSIGN

    return [EXTERN_SOFTSIGN]


@hookimpl
def npu_commands() -> Iterable[tuple[str, Any]]:
    from npu_softsign.command import softsign

    return [("softsign", softsign)]
