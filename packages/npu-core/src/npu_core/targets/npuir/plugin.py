"""Registers the target `npuir`."""

from __future__ import annotations

from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING

from npu_core.errors import TargetError
from npu_core.hookspecs import hookimpl
from npu_core.targets.npuir import TARGET

if TYPE_CHECKING:
    from npu_core.ir import Kernel
    from npu_core.pipeline import Artifact, Launcher, Options, Sources


@hookimpl
def npu_targets() -> Iterable[str]:
    return [TARGET]


@hookimpl(tryfirst=True)
def npu_lower(kernel: Kernel, options: Options) -> Kernel | None:
    if options.target != TARGET:
        return None
    from npu_core.targets.npuir.lowering import lower

    return lower(kernel, options)


@hookimpl
def npu_codegen(kernel: Kernel, options: Options) -> Sources | None:
    if options.target != TARGET:
        return None
    from npu_core.pipeline import Sources
    from npu_core.targets.npuir import module, vendor

    text, sites = module.write_module(kernel, options.chip)
    return Sources({vendor.SOURCE: text}, vendor.RESULT, vendor.identity(), sites)


@hookimpl
def npu_compile(sources: Sources, options: Options, folder: Path) -> bool | None:
    if options.target != TARGET:
        return None
    from npu_core.targets.npuir import vendor

    vendor.compile_module(sources, options.chip, folder, int(options.extras.get("vendor_seconds", 0)))
    return True


@hookimpl
def npu_launch(artifact: Artifact) -> Launcher | None:
    if artifact.options.target != TARGET:
        return None
    raise TargetError(
        f"the target `{TARGET}` writes and checks kernels, but cannot run them",
        hint=f"use `npu compile --target {TARGET}`; the targets `sim` and `ascend` run kernels",
        location=artifact.kernel.location,
    )
