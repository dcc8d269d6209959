"""From a kernel in the tile IR to a function that launches it."""

from npu_core.pipeline.options import Artifact, Launcher, Options, Pass, Site, Sources
from npu_core.pipeline.stages import CompiledKernel, build, build_lowered, compile_lowered, generate, lower

__all__ = [
    "Artifact",
    "CompiledKernel",
    "Launcher",
    "Options",
    "Pass",
    "Site",
    "Sources",
    "build",
    "build_lowered",
    "compile_lowered",
    "generate",
    "lower",
]
