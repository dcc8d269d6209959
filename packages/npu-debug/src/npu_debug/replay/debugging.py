"""`npu replay --pdb`: runs a dump's launch in this process, and stops in pdb at its fault."""

from __future__ import annotations

import functools
from dataclasses import replace

from npu_core import dumps, ir
from npu_core.diagnostics import Location
from npu_core.ops.breakpoints import MarkKind, kind_of
from npu_debug.debugger.build import DebugBuild
from npu_debug.debugger.post_mortem import stop_at_fault
from npu_debug.replay.excerpts import explain
from npu_debug.replay.rebuild import lowered


def replay_in_pdb(dump: dumps.Dump, seconds: float, trust_headers: bool) -> bool:
    """Returns whether the kernel ran clean."""
    kernel, options = lowered(dump, trust_headers=trust_headers)
    options = replace(options, debug_info=False)
    build = DebugBuild(_with_sources(kernel, dump), None, options, lambda mark: kind_of(mark) is MarkKind.BEFORE)
    timeout = min(seconds, dump.timeout or seconds)
    return stop_at_fault(build, dump.arguments(), timeout, functools.partial(explain, dump)) is None


def _with_sources(kernel: ir.Kernel, dump: dumps.Dump) -> ir.Kernel:
    """Give each location the dump's copy of its file, which may be gone or changed."""
    source = functools.cache(lambda file: tuple(dump.source(file)) or ("",))

    def with_lines(place: Location | None) -> Location | None:
        return place and replace(place, caller=with_lines(place.caller), lines=source(place.file))

    def located(block: ir.Block) -> ir.Block:
        return tuple(replace(ir.map_blocks(one, located), location=with_lines(one.location)) for one in block)

    return replace(kernel, body=located(kernel.body))
