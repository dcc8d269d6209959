"""Builds a dump's kernel anew from its IR, so that it suits this CPU and this release's runtime."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import torch

from npu_core import dumps, ir, pipeline
from npu_core.device import synchronize
from npu_core.errors import CompileError
from npu_core.simulator import Simulation
from npu_core.targets.ascend.launcher import Launcher
from npu_debug import builds
from npu_debug.replay import chip
from npu_debug.storages import Copies


def launch(dump: dumps.Dump, args: Sequence[Any], device: int | None = None, *, trust_headers: bool = False) -> None:
    """Run a dump's kernel: on a chip if it crashed on one and there is one, and otherwise on the simulator.

    A fault raises `AICError`, and writes no further dump. With `trust_headers`, the C++ headers in the dump's
    manifest are built too, and they can do anything that you can.
    """
    if not chip.replays_on_chip(dump):
        Simulation(rebuild(dump, trust_headers=trust_headers)).run(args)
        return
    launcher = Launcher(rebuild(dump, chip.TARGET, trust_headers=trust_headers))
    index = dump.device if device is None else device
    copies = Copies((arg for arg in args if isinstance(arg, torch.Tensor) and arg.is_cpu), f"npu:{index}")
    launcher.launch(*(copies.of(arg) if isinstance(arg, torch.Tensor) and arg.is_cpu else arg for arg in args))
    synchronize(index)


def lowered(
    dump: dumps.Dump, target: str = "sim", *, trust_headers: bool = False
) -> tuple[ir.Kernel, pipeline.Options]:
    """No text of the manifest reaches the compiler, its command or the name of a file, unless it is trusted."""
    kernel = dump.kernel() if dump.has_launch_args else _on_one_block(dump.kernel())
    headers = dump.options.headers if trust_headers else {}
    options = builds.with_debug_info(pipeline.Options(dump.options.chip, target, dump.options.mode, headers=headers))
    return pipeline.lower(kernel, options), options


def rebuild(dump: dumps.Dump, target: str = "sim", *, trust_headers: bool = False) -> pipeline.Artifact:
    kernel, options = lowered(dump, target, trust_headers=trust_headers)
    try:
        return pipeline.compile_lowered(kernel, options)
    except CompileError as error:
        if options.headers == dump.options.headers:
            raise
        raise CompileError(
            error.diagnostic.message,
            hint=f"the C++ headers in {dump.manifest} were left out. If you trust them, replay with --trust-headers",
        ) from None


def _on_one_block(kernel: ir.Kernel) -> ir.Kernel:
    parts = kernel.body, kernel.tiling, kernel.workspaces
    if isinstance(kernel.block_dim, ir.Var) and kernel.block_dim in kernel.params:
        parts = ir.substitute(parts, {kernel.block_dim: ir.ONE})
    return replace(kernel, body=parts[0], tiling=parts[1], workspaces=parts[2], block_dim=ir.ONE)
