"""The automatic pipeline, which kernels know as `pl.pipeline.*`."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

from npu_pypto.errors import PipelineError
from npu_pypto.reporting import entry_point

__all__ = ["PipelineConfig", "stage"]

F = TypeVar("F", bound=Callable[..., Any])
_MOST_PRELOAD = 15


@dataclass(frozen=True)
class PipelineConfig:
    """For `pl.jit(pipeline=...)`. Each core's stage runs `preload` tasks ahead of that core's next stage.

    With `sync_only`, the stages keep their serial order, and only the events between the cores are added.
    """

    preload: int = 2
    sync_only: bool = False

    @entry_point
    def __post_init__(self) -> None:
        if type(self.preload) is not int or not 0 <= self.preload <= _MOST_PRELOAD:
            raise PipelineError(f"`preload` cannot be {self.preload!r}", hint=f"use 0 to {_MOST_PRELOAD}")


def stage(function: F) -> F:
    """Marks a helper as a stage. A loop calls each in its own section, on cube and vector cores by turns."""
    vars(function)["pipeline_stage"] = True
    return function
