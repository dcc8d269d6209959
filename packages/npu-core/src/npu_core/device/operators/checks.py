"""The limits of a chip's operators, as checks for formulas to call.

Each check takes the arguments by keyword, so that its error can name them, and passes over a tensor that is None.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence
from typing import TypeVar

import torch
from torch import Tensor

from npu_core.chips import Arch, current_chip
from npu_core.torch_compat.schemas import is_fake

T = TypeVar("T")

HALVES = (torch.float16, torch.bfloat16)
FLOATS = (*HALVES, torch.float32)
INDICES = (torch.int32, torch.int64)


class Refusal(RuntimeError):
    """A call that the chip refuses. The operator puts its name before the message."""


def is_950() -> bool:
    return current_chip().arch is Arch.A5


def has_values(tensor: Tensor) -> bool:
    """False while a formula runs only to find the shapes of its results."""
    return not (tensor.is_meta or is_fake(tensor))


def by_chip(*, a3: T, a5: T) -> T:
    """The limit for the chosen chip: `a3` for the 910B and the 910_93, and `a5` for the 950."""
    return a5 if is_950() else a3


def refusal(found: str, taken: str) -> Refusal:
    """Such as `refusal("x has 3 columns", "an even number")`."""
    return Refusal(f"{found}, but the {current_chip().name} takes {taken}")


def require_chip(*families: str, what: str = "this operator") -> None:
    """The families are `Ascend910B`, `Ascend910_93` and `Ascend950`."""
    if not (name := current_chip().name).startswith(families):
        raise Refusal(f"the {name} lacks {what}, which needs an {_either(families)}")


def require_dtype(allowed: Collection[object], /, **tensors: Tensor | None) -> None:
    for name, tensor in _given(tensors):
        if tensor.dtype not in allowed:
            raise refusal(f"{name} is {_show(tensor.dtype)}", _either(allowed))


def require_floats(**tensors: Tensor | None) -> None:
    require_dtype(FLOATS, **tensors)


def require_same_dtype(**tensors: Tensor | None) -> None:
    given = _given(tensors)
    for name, tensor in given[1:]:
        first_name, first = given[0]
        if tensor.dtype != first.dtype:
            raise refusal(f"{name} is {_show(tensor.dtype)}", f"the dtype of {first_name}, {_show(first.dtype)}")


def require_rank(allowed: int | Collection[int], /, **tensors: Tensor | None) -> None:
    ranks = (allowed,) if isinstance(allowed, int) else allowed
    for name, tensor in _given(tensors):
        if tensor.ndim not in ranks:
            raise refusal(f"{name} has the shape {tuple(tensor.shape)}", f"a rank of {_either(ranks)}")


def require_shape(*allowed: Sequence[int | None], **tensors: Tensor | None) -> None:
    """Each tensor must have one of the shapes, in which None stands for any size."""
    for name, tensor in _given(tensors):
        if not any(_matches(tensor.shape, shape) for shape in allowed):
            shapes = (f"({', '.join('any' if size is None else str(size) for size in shape)})" for shape in allowed)
            raise refusal(f"{name} has the shape {tuple(tensor.shape)}", _either(dict.fromkeys(shapes)))


def require_choice(allowed: Collection[object], /, **values: object) -> None:
    """A `range` may stand for the choices."""
    for name, value in values.items():
        if not _is_among(value, allowed):
            raise refusal(
                f"{name} is {value!r}", _either(allowed if isinstance(allowed, range) else map(repr, allowed))
            )


def require_multiple(factor: int, /, **sizes: int) -> None:
    for name, size in sizes.items():
        if size % factor:
            raise refusal(f"{name} is {size}", f"a multiple of {factor}")


def require_elements(**tensors: Tensor | None) -> None:
    """A dynamic size passes, because `torch.compile` may not know yet whether it is zero."""
    for name, tensor in _given(tensors):
        if any(isinstance(size, int) and size == 0 for size in tensor.shape):
            raise refusal(f"{name} has the shape {tuple(tensor.shape)}", "no empty tensor")


def require_values(start: int, stop: int, /, **tensors: Tensor | None) -> None:
    """For indices, from `start` to before `stop`. A fused formula sees no values, so declare it `one_kernel`."""
    for name, tensor in _given(tensors):
        if has_values(tensor) and tensor.numel():
            for value in (int(tensor.min()), int(tensor.max())):
                if not start <= value < stop:
                    raise refusal(f"{name} holds {value}", _either(range(start, stop)))


def require_given(reason: str, /, **arguments: object) -> None:
    """`reason` is such as `with quant_mode=1`."""
    for name, value in arguments.items():
        if value is None:
            raise Refusal(f"{name} is needed {reason}")


def require_absent(reason: str, /, **arguments: object) -> None:
    for name, value in arguments.items():
        if value is not None:
            raise Refusal(f"{name} must be None {reason}")


def refuse_gradient(result: Tensor, reason: str) -> None:
    """Make a backward pass through `result` fail, for a mode in which the chip has no right gradient."""

    def refuse(_gradient: Tensor) -> None:
        raise Refusal(f"the {current_chip().name} has no gradient {reason}")

    if result.requires_grad:
        result.register_hook(refuse)


def not_simulated(what: str) -> NotImplementedError:
    """For a mode that the chip has and the formula lacks."""
    return NotImplementedError(f"the simulated device does not provide {what}")


def _given(tensors: dict[str, Tensor | None]) -> list[tuple[str, Tensor]]:
    return [(name, tensor) for name, tensor in tensors.items() if tensor is not None]


def _matches(shape: Sequence[int], pattern: Sequence[int | None]) -> bool:
    return len(shape) == len(pattern) and all(
        wanted is None or size == wanted for size, wanted in zip(shape, pattern, strict=True)
    )


def _is_among(value: object, allowed: Collection[object]) -> bool:
    if isinstance(allowed, range) and isinstance(value, torch.SymInt):
        # A search would fix a dynamic size to its present value.
        return bool(allowed.start <= value < allowed.stop and (value - allowed.start) % allowed.step == 0)
    return value in allowed


def _either(choices: Iterable[object]) -> str:
    if isinstance(choices, range) and len(choices) > 2:
        return f"{choices[0]} to {choices[-1]}" + (f" in steps of {choices.step}" if choices.step > 1 else "")
    *others, last = [*map(_show, choices)] or ["none"]
    return f"{', '.join(others)} or {last}" if others else last


def _show(value: object) -> str:
    return str(value).removeprefix("torch.")
