"""Gives an operator its gradients. As on a chip, only its arguments are saved, and its backward is one operator."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from npu_core.device.operators.definition import Arguments, Operator
from npu_core.torch_compat.schemas import allowing_transforms, below_autograd, is_fake, overload_named


def backward_of(forward: Operator) -> Operator:
    """The operator that takes the gradients of `forward`'s results and its arguments, and gives their gradients."""

    def given(arguments: Arguments) -> list[str]:
        return [name for name in forward.gradients if _is_differentiable(arguments[name])]

    def differentiate(result_gradients: Sequence[Tensor], **arguments: Any) -> list[Tensor]:
        names = given(arguments)

        def differentiable_results(*values: Tensor) -> list[Tensor]:
            results = forward.formula(**(arguments | dict(zip(names, values, strict=True))))
            return _with_gradients(forward, results)

        with allowing_transforms():
            pull_back = torch.func.vjp(differentiable_results, *(arguments[name] for name in names))[1]
            return list(pull_back(list(result_gradients)))

    def shapes(result_gradients: Sequence[Tensor], **arguments: Any) -> list[Tensor]:
        return [torch.empty_like(arguments[name]) for name in given(arguments)]

    name = forward.name.partition("::")[2].replace(".", "_")
    parameters = str(forward.parsed).partition("(")[2].rpartition(" -> ")[0]
    schema = f"npu_backward::{name}_backward(Tensor[] result_gradients, {parameters} -> Tensor[]"
    return Operator(schema, differentiate, shapes=shapes, on_host=forward.on_host)


def autograd_kernel(forward: Operator, backward: Operator) -> Callable[..., Any]:
    run_forward, run_backward = overload_named(forward.name), overload_named(backward.name)

    class Node(torch.autograd.Function):
        @staticmethod
        def forward(context: Any, arguments: Arguments, *_differentiable: Tensor) -> Any:
            with below_autograd():
                results = run_forward(**arguments)
            saved = {name: value for name, value in arguments.items() if isinstance(value, Tensor)}
            context.save_for_backward(*saved.values())
            context.saved_names = list(saved)
            context.others = {name: value for name, value in arguments.items() if name not in saved}
            context.positions = _positions_with_gradients(forward, results)
            tensors = enumerate(_as_tuple(results))
            context.mark_non_differentiable(
                *(result for at, result in tensors if at not in context.positions and isinstance(result, Tensor))
            )
            return results

        @staticmethod
        @torch.autograd.function.once_differentiable
        def backward(context: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
            saved = dict(zip(context.saved_names, context.saved_tensors, strict=True))
            # torch.compile traces the formula of the gradients, so that it fuses like the forward one.
            compute = backward.formula if forward.fuses and any(map(is_fake, saved.values())) else run_backward
            return None, *compute([gradients[at] for at in context.positions], **saved, **context.others)

    # torch names a result's `grad_fn` after the class.
    node: type[Node] = type(forward.name.partition("::")[2].title().replace("_", ""), (Node,), {})

    def kernel(*args: Any, **kwargs: Any) -> Any:
        arguments = forward.bind(args, kwargs)
        differentiable = [arguments[name] for name in forward.gradients if _is_differentiable(arguments[name])]
        if torch.is_grad_enabled() and any(tensor.requires_grad for tensor in differentiable):
            return node.apply(arguments, *differentiable)  # type: ignore[no-untyped-call]
        with below_autograd():
            return run_forward(*args, **kwargs)

    return kernel


def _is_differentiable(value: object) -> bool:
    return isinstance(value, Tensor) and value.is_floating_point()


def _as_tuple(results: Any) -> tuple[Any, ...]:
    return results if isinstance(results, tuple) else (results,)


def _positions_with_gradients(forward: Operator, results: Any) -> list[int]:
    first = _as_tuple(results)[: forward.differentiable_results]
    return [at for at, result in enumerate(first) if _is_differentiable(result)]


def _with_gradients(forward: Operator, results: Any) -> list[Tensor]:
    return [_as_tuple(results)[at] for at in _positions_with_gradients(forward, results)]
