"""From a kernel in the tile IR to a function that launches it."""

from npu_core.pipeline.following import PerSettings, settings_key
from npu_core.pipeline.options import Artifact, Launcher, Options, Pass, Site, Sources
from npu_core.pipeline.spellings import (
    CHIP_TARGET,
    chip_refusal,
    device_targets,
    dtype_fault,
    require_fit,
    spelling_fault,
)
from npu_core.pipeline.stages import (
    CompiledKernel,
    build,
    build_lowered,
    build_once,
    compile_lowered,
    compile_sources,
    generate,
    lower,
)
from npu_core.pipeline.wrapper import wrapper_command

__all__ = [
    "CHIP_TARGET",
    "Artifact",
    "CompiledKernel",
    "Launcher",
    "Options",
    "Pass",
    "PerSettings",
    "Site",
    "Sources",
    "build",
    "build_lowered",
    "build_once",
    "chip_refusal",
    "compile_lowered",
    "compile_sources",
    "device_targets",
    "dtype_fault",
    "generate",
    "lower",
    "require_fit",
    "settings_key",
    "spelling_fault",
    "wrapper_command",
]
