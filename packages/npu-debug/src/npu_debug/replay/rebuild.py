"""Builds a dump's kernel anew from its IR, so that it suits this CPU and this release's runtime."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from npu_core import dumps, ir, pipeline


def launch(dump: dumps.Dump, args: Sequence[Any], device: int | None = None) -> None:
    """Run a dump's kernel: on a chip if it crashed on one and there is one, and otherwise on the simulator.

    A fault raises `AICError`, and writes no further dump.
    """
    from npu_core.simulator import Simulation
    from npu_debug.replay import chip

    if not chip.replays_on_chip(dump):
        Simulation(rebuild(dump)).run(args)
        return
    import torch

    from npu_core import ascend
    from npu_core.device import synchronize
    from npu_debug.storages import Copies

    launcher, index = ascend.Launcher(rebuild(dump, chip.TARGET)), dump.device if device is None else device
    copies = Copies(f"npu:{index}")
    launcher.launch(*(copies.of(arg) if isinstance(arg, torch.Tensor) and arg.is_cpu else arg for arg in args))
    synchronize(index)


def rebuild(dump: dumps.Dump, target: str = "sim") -> pipeline.Artifact:
    from npu_core import pipeline
    from npu_debug import builds

    kernel = dump.kernel() if dump.has_launch_args else _on_one_block(dump.kernel())
    options = builds.with_debug_info(replace(dump.options, target=target))
    return pipeline.compile_lowered(pipeline.lower(kernel, options), options)


def _on_one_block(kernel: ir.Kernel) -> ir.Kernel:
    from npu_core import ir

    parts = kernel.body, kernel.tiling, kernel.workspaces
    if isinstance(kernel.block_dim, ir.Var) and kernel.block_dim in kernel.params:
        parts = ir.substitute(parts, {kernel.block_dim: ir.ONE})
    return replace(kernel, body=parts[0], tiling=parts[1], workspaces=parts[2], block_dim=ir.ONE)
