"""Registers the target `ascend`."""

from __future__ import annotations

from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING

from npu_core.hookspecs import hookimpl
from npu_core.targets.ascend import TARGET

if TYPE_CHECKING:
    from npu_core.ir import Kernel
    from npu_core.pipeline import Artifact, Launcher, Options, Pass, Sources


@hookimpl
def npu_targets() -> Iterable[str]:
    return [TARGET]


@hookimpl
def npu_passes() -> Iterable[Pass]:
    from npu_core.targets.ascend.passes import PASSES

    return PASSES


@hookimpl
def npu_codegen(kernel: Kernel, options: Options) -> Sources | None:
    if options.target != TARGET:
        return None
    from npu_core.targets.ascend.codegen import generate

    return generate(kernel, options)


@hookimpl
def npu_compile(sources: Sources, options: Options, folder: Path) -> bool | None:
    if options.target != TARGET:
        return None
    from npu_core.targets.ascend import building

    if options.wrapper:
        building.compile_wrapper(folder)
    building.compile_kernel(sources, options, folder)
    return True


@hookimpl
def npu_launch(artifact: Artifact) -> Launcher | None:
    if artifact.options.target != TARGET:
        return None
    from npu_core.targets.ascend import launcher

    return launcher.Launcher(artifact).launch
