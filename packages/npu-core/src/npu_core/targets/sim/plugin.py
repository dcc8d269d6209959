"""Registers the simulator as the target `sim`."""

from __future__ import annotations

from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING

from npu_core.hookspecs import hookimpl

if TYPE_CHECKING:
    from npu_core.ir import Kernel
    from npu_core.libraries import Library
    from npu_core.pipeline import Artifact, Launcher, Options, Sources

TARGET = "sim"


@hookimpl
def npu_targets() -> Iterable[str]:
    return [TARGET]


@hookimpl
def npu_libraries() -> Iterable[Library]:
    from npu_core.targets.sim.native import runtime_library

    return [runtime_library()]


@hookimpl
def npu_codegen(kernel: Kernel, options: Options) -> Sources | None:
    from npu_core.targets.sim.codegen import generate

    return generate(kernel, options) if options.target == TARGET else None


@hookimpl
def npu_compile(sources: Sources, options: Options, folder: Path) -> bool | None:
    if options.target != TARGET:
        return None
    from npu_core.targets.sim.native import compile_kernel, compile_wrapper

    if options.wrapper:
        compile_wrapper(folder)
    compile_kernel(options.host_source, sources.library, options, folder)
    return True


@hookimpl
def npu_launch(artifact: Artifact) -> Launcher | None:
    if artifact.options.target != TARGET:
        return None
    from npu_core.targets.sim.launcher import Simulation

    return Simulation(artifact).launch
