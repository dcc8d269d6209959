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
        atomic,
        breakpoints,
        composite,
        conversion,
        cube,
        debug,
        elementwise,
        padding,
        reduction,
        scan,
        scratch,
        sync,
        transcendental,
        transfer,
    )

    families = (transfer, elementwise, conversion, reduction, composite, padding, cube, sync, debug, transcendental)
    return [
        instruction for family in (*families, scan, atomic, scratch, breakpoints) for instruction in family.INSTRUCTIONS
    ]
