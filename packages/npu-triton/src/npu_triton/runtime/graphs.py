"""Puts a launch into the graph that `torch.compile` is tracing, as one operator that writes some of its tensors.

Dynamo traces the functions here, so they keep to plain Python. What needs the compiler runs outside the trace, on
placeholders that specialise the kernel as the arguments do.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, NamedTuple

import torch

from npu_core.torch_compat.uncompiled import constant_in_trace
from npu_triton.runtime import bases

_LIBRARY = torch.library.Library("npu_triton", "DEF")
_ARGUMENTS = "int plan, Tensor(a!)[] written, Tensor[] read, SymInt[] integers, Scalar[] floats, SymInt[] grid"
_LIBRARY.define(f"launch({_ARGUMENTS}) -> ()")
_LIBRARY.define(f"launch_in_bases({_ARGUMENTS}, SymInt[] places) -> ()", tags=(torch.Tag.needs_exact_strides,))


class _Plan(NamedTuple):
    launch: Callable[..., object]
    constants: dict[str, Any]
    names: tuple[str, ...]
    """Those of the operator's tensors and numbers, in order."""
    dtypes: tuple[torch.dtype, ...]
    """Those of its tensors."""


_plans: list[_Plan] = []


def placeholders(named: Mapping[str, Any], constexprs: Collection[str]) -> dict[str, Any]:
    """Constants that build the same kernel as these arguments, whose sizes may be symbolic."""
    return {name: _fixed(value) if name in constexprs else _placeholder(value) for name, value in named.items()}


def _fixed(value: Any) -> Any:
    """The graph holds only for this value."""
    return torch.fx.experimental.symbolic_shapes.guard_scalar(value) if isinstance(value, (int, float)) else value


def _placeholder(value: Any) -> Any:
    if isinstance(value, torch.Tensor):
        return value.dtype
    if isinstance(value, bool) or not isinstance(value, (int, float)):
        return value
    return 0.0 if isinstance(value, float) else 1 if value == 1 else 0 if -(2**31) <= value < 2**31 else 2**31


def record(kernel: Any, grid: Sequence[int], named: Mapping[str, Any], run_time_names: Sequence[str]) -> bool:
    """Add a launch of a jit function to the graph. Return False if only a run can tell what it writes."""
    values = {name: named[name] for name in run_time_names}
    tensors = tuple(name for name, value in values.items() if isinstance(value, torch.Tensor))
    integers = tuple(name for name, value in values.items() if isinstance(value, int) and not isinstance(value, bool))
    floats = tuple(name for name, value in values.items() if isinstance(value, float))
    if any(isinstance(value, tuple) or _is_wrapper(value) for value in values.values()):
        return False
    fixed = [name for name in named if name not in run_time_names]
    plan, written = _add_plan(kernel, tensors, (*integers, *floats), **placeholders(named, fixed))
    if plan < 0:
        return False
    groups = written, [name for name in tensors if name not in written], integers, floats
    torch.ops.npu_triton.launch(plan, *([values[name] for name in group] for group in groups), list(grid))
    return True


def _is_wrapper(value: Any) -> bool:
    return not isinstance(value, (torch.Tensor, int, float)) and value is not None and hasattr(value, "data_ptr")


@constant_in_trace
def _add_plan(kernel: Any, tensors: tuple[str, ...], numbers: tuple[str, ...], /, **named: Any) -> Any:
    """The index of a new plan, and the names of the tensors that the kernel writes."""
    if (flags := kernel.warmup(**named).written_tensors()) is None:
        return -1, ()
    written = tuple(name for name, is_written in zip(tensors, flags, strict=True) if is_written)
    names = (*written, *(name for name in tensors if name not in written), *numbers)
    constants = {name: value for name, value in named.items() if name not in names}
    _plans.append(_Plan(kernel.run, constants, names, tuple(named[name] for name in names[: len(tensors)])))
    return len(_plans) - 1, written


def _launch(plan: int, written: list[torch.Tensor], read: list[torch.Tensor], *numbers: Sequence[Any]) -> None:
    """torch's tracer replaces the operator by this, and so sees which memory the kernel reaches."""
    written_bases, read_bases, places = bases.split(written, read)
    torch.ops.npu_triton.launch_in_bases(plan, written_bases, read_bases, *numbers, places)


def _launch_in_bases(plan: int, written: list[torch.Tensor], read: list[torch.Tensor], *numbers: Sequence[Any]) -> None:
    launch, constants, names, dtypes = _plans[plan]
    integers, floats, grid, places = numbers
    values = (*bases.views([*written, *read], places, dtypes), *integers, *floats)
    launch(**constants, **dict(zip(names, values, strict=True)), grid=tuple(grid), warmup=False)


_LIBRARY.impl("launch", _launch, "CompositeImplicitAutograd")
_LIBRARY.impl("launch_in_bases", _launch_in_bases, "CompositeExplicitAutograd")
torch.library.register_fake("npu_triton::launch_in_bases", lambda *args: None, lib=_LIBRARY)
