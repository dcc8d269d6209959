"""The built-in passes, and the order in which all passes run."""

from __future__ import annotations

import graphlib
import itertools
from collections.abc import Callable

from npu_core import ir, plugins
from npu_core.chips import Chip
from npu_core.errors import PluginError
from npu_core.passes.double_buffer import double_buffer
from npu_core.passes.drop_breakpoints import drop_breakpoints
from npu_core.passes.insert_sync import insert_sync
from npu_core.passes.plan_memory import plan_memory
from npu_core.passes.split_cores import split_cores
from npu_core.passes.split_threads import split_threads
from npu_core.passes.split_transfers import split_transfers
from npu_core.passes.tile_matmul import tile_matmuls
from npu_core.passes.vectorise import cut_at_masks, vectorise
from npu_core.passes.verify import verify
from npu_core.pipeline import Options, Pass


def _verified(kernel: ir.Kernel, options: Options) -> ir.Kernel:
    verify(kernel, options.chip)
    return kernel


def _without_breakpoints(kernel: ir.Kernel, options: Options) -> ir.Kernel:
    return kernel if options.keeps_breakpoints else drop_breakpoints(kernel)


def _without_threads(kernel: ir.Kernel, options: Options) -> ir.Kernel:
    return split_threads(kernel) if kernel.level is ir.Level.REFERENCE else kernel


def _logical_only(run: Callable[[ir.Kernel, Chip], ir.Kernel]) -> Callable[[ir.Kernel, Options], ir.Kernel]:
    return lambda kernel, options: run(kernel, options.chip) if kernel.level is ir.Level.LOGICAL else kernel


_STEPS = (
    ("verify-input", _verified),
    ("drop-breakpoints", _without_breakpoints),
    ("split-threads", _without_threads),
    ("tile-matmul", _logical_only(tile_matmuls)),
    ("split-cores", _logical_only(split_cores)),
    ("cut-at-masks", _logical_only(cut_at_masks)),
    ("vectorise", _logical_only(vectorise)),
    ("split-transfers", _logical_only(split_transfers)),
    ("double-buffer", _logical_only(double_buffer)),
    ("plan-memory", _logical_only(plan_memory)),
    ("insert-sync", _logical_only(insert_sync)),
    ("verify", _verified),
)
BUILT_IN = tuple(
    Pass(name, run, after=() if index == 0 else (_STEPS[index - 1][0],)) for index, (name, run) in enumerate(_STEPS)
)


def run_pass(step: Pass, kernel: ir.Kernel, options: Options) -> ir.Kernel:
    result = step.run(kernel, options)
    if not isinstance(result, ir.Kernel):
        raise PluginError(
            f"the pass `{step.name}` returned {type(result).__name__}, and not a kernel",
            hint="a pass returns the kernel even if it has no work on it; `npu plugins` lists the plugins",
        )
    return result


def ordered_passes() -> list[Pass]:
    """Every plugin's passes. All of them run between the two verifiers."""
    passes: list[Pass] = plugins.manager().collect("npu_passes")
    by_name = {step.name: step for step in passes}
    first, last = BUILT_IN[0].name, BUILT_IN[-1].name
    order: graphlib.TopologicalSorter[str] = graphlib.TopologicalSorter()
    for step in passes:
        if by_name[step.name] is not step:
            raise PluginError(f"two plugins declare the pass `{step.name}`", hint="see `npu plugins`")
        for other in itertools.chain(step.after, step.before):
            if other not in by_name:
                raise PluginError(f"the pass `{step.name}` is ordered against `{other}`, and there is none such")
        order.add(step.name, *step.after, *({first} - {step.name}))
        for later in {*step.before, last} - {step.name}:
            order.add(later, step.name)
    try:
        return [by_name[name] for name in order.static_order()]
    except graphlib.CycleError as error:
        raise PluginError(f"these passes must each run before the next: {', '.join(error.args[1])}") from None
