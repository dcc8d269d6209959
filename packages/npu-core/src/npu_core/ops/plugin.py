"""Registers the built-in instructions."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING

from npu_core.hookspecs import hookimpl

if TYPE_CHECKING:
    from npu_core.ops import Instruction


@hookimpl
def npu_instructions() -> Iterable[Instruction]:
    from npu_core.ops import (
        composite,
        conversion,
        cube,
        debug,
        elementwise,
        extremes,
        padding,
        reduction,
        sync,
        transcendental,
        transfer,
    )

    families = (transfer, elementwise, conversion, reduction, extremes, composite, padding, cube, sync, debug)
    return [instruction for family in (*families, transcendental) for instruction in family.INSTRUCTIONS]
