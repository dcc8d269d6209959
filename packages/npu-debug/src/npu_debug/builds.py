"""The builds of a kernel that the tools need, beside the one that its user asked for."""

from __future__ import annotations

from dataclasses import replace

from npu_core import pipeline


def observable(artifact: pipeline.Artifact) -> pipeline.Artifact:
    """For the simulator and in step mode, where an observer sees each instruction."""
    options = replace(artifact.options, target="sim", mode="step")
    return artifact if options == artifact.options else pipeline.compile_lowered(artifact.kernel, options)


def dry(artifact: pipeline.Artifact) -> pipeline.Artifact:
    """Observable, and without the work of its instructions on tiles."""
    options = replace(artifact.options, target="sim", mode="step", extras={**artifact.options.extras, "dry_run": "1"})
    return pipeline.compile_lowered(artifact.kernel, options)


def with_debug_info(options: pipeline.Options) -> pipeline.Options:
    # On a chip, only the line table leads back to the user's lines.
    return replace(options, debug_info=True, source_comments=options.source_comments or options.target != "sim")
