"""What generated wrapper modules call when they are loaded, whether fresh or from Inductor's cache."""

from __future__ import annotations

from npu_core import ir, pipeline
from npu_inductor import statistics


def build_options() -> pipeline.Options:
    return pipeline.Options(source_comments=False, host_source="inductor_wrapper.cpp")


def load_kernel(text: str) -> pipeline.Launcher:
    """Build a logical kernel from its text, or find it in the cache, and return its launcher."""
    kernel = ir.parse(text)
    compiled = pipeline.build(kernel, build_options())
    statistics.note_kernel(kernel.name, compiled.artifact.folder)
    return compiled.launch


def note_operator(count: int, name: str, signature: str, reason: str) -> None:
    statistics.note_operator(statistics.Operator(name, signature, reason), count)
