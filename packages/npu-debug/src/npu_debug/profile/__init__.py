"""Exact counts of what a kernel does, and a model of where the chip's cycles go."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from npu_debug.profile.records import Profile

if TYPE_CHECKING:
    from npu_core.pipeline import Artifact

__all__ = ["Profile", "profile"]


def profile(artifact: Artifact, args: Sequence[Any]) -> Profile:
    """Launch a built kernel on the simulator, and return its profile."""
    from npu_debug.profile.observer import Profiler  # The `npu` command loads this package, and must not load torch.

    return Profiler(artifact).run(args)
