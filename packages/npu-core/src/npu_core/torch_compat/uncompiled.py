"""Marks functions for Dynamo without importing it, which takes seconds. Needed for torch 2.10 to 2.14."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar

import torch

F = TypeVar("F", bound=Callable[..., Any])


def never_compiled(function: F) -> F:
    """Dynamo would compile any function that is called between two graphs, even by an eager operator."""
    frames = torch._C._dynamo.eval_frame
    frames.set_code_exec_strategy(
        function.__code__, frames._FrameExecStrategy(frames._FrameAction.SKIP, frames._FrameAction.SKIP)
    )
    return function


def constant_in_trace(function: F) -> F:
    """`torch.compiler.assume_constant_result`: Dynamo calls the function as it traces, and keeps the result."""
    function._dynamo_marked_constant = True  # type: ignore[attr-defined]
    return function
