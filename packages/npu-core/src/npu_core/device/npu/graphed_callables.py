"""`make_graphed_callables`: functions and modules whose forward and backward passes are each one replay."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from npu_core.device.npu.devices import synchronize
from npu_core.device.npu.graphs import NPUGraph, graph
from npu_core.device.npu.pools import PoolId, graph_pool_handle
from npu_core.device.npu.streams import Stream, StreamContext
from npu_core.torch_compat.schemas import tree_flatten, tree_leaves, tree_unflatten


def make_graphed_callables(
    callables: Any,
    sample_args: Any,
    num_warmup_iters: int = 3,
    allow_unused_input: bool = False,
    pool: PoolId | None = None,
) -> Any:
    """Graph a callable, or a tuple of them in the order in which they will run. A module is changed in place."""
    if torch.is_autocast_enabled("npu") and torch.is_autocast_cache_enabled():
        raise RuntimeError("make_graphed_callables does not support the autocast caching. Set `cache_enabled=False`.")
    if not isinstance(callables, tuple):
        return make_graphed_callables((callables,), (sample_args,), num_warmup_iters, allow_unused_input, pool)[0]
    graphed = [_Graphed(*pair, allow_unused_input) for pair in zip(callables, sample_args, strict=True)]
    synchronize()
    with StreamContext(Stream()):
        for each in graphed:
            for _ in range(num_warmup_iters):
                each.warm_up()
    # The graphs share a pool, so they are captured in the order of a training step.
    pool = pool or graph_pool_handle()
    for each in graphed:
        each.capture_forward(pool)
    for each in reversed(graphed):
        each.capture_backward(pool)
    return tuple(each.replacement() for each in graphed)


class _Graphed:
    def __init__(self, function: Callable[..., Any], sample_args: Sequence[Any], allow_unused_input: bool) -> None:
        self._function, self._sample_args, self._allow_unused = function, sample_args, allow_unused_input
        self._arguments: list[Tensor] = tree_leaves(sample_args)
        if not all(isinstance(argument, Tensor) for argument in self._arguments):
            raise RuntimeError("sample_args for each callable must contain only Tensors. Other types are not allowed.")
        self._parameters = _checked_parameters(function) if isinstance(function, torch.nn.Module) else []
        self._inputs = self._arguments + self._parameters
        self._forward, self._backward = NPUGraph(), NPUGraph()

    def warm_up(self) -> None:
        outputs = tree_leaves(self._function(*self._sample_args))
        self._differentiate(outputs, [torch.zeros_like(output) for output in outputs])

    def capture_forward(self, pool: PoolId) -> None:
        with graph(self._forward, pool):
            self._outputs, self._structure = tree_flatten(self._function(*self._sample_args))

    def capture_backward(self, pool: PoolId) -> None:
        self._output_gradients = [torch.zeros_like(output) for output in self._outputs]
        with graph(self._backward, pool):
            self._input_gradients = self._differentiate(self._outputs, self._output_gradients)
        self._outputs = [output.detach() for output in self._outputs]

    def replacement(self) -> Callable[..., Any]:
        if not isinstance(module := self._function, torch.nn.Module):
            return self._call
        was_training, eager = module.training, module.forward
        module.forward = lambda *args: (self._call if module.training == was_training else eager)(*args)
        return module

    def replay_forward(self, inputs: Sequence[Tensor]) -> tuple[Tensor, ...]:
        _copy_in(self._arguments, inputs[: len(self._arguments)])
        self._forward.replay()
        return tuple(output.detach() for output in self._outputs)

    def replay_backward(self, gradients: Sequence[Tensor]) -> tuple[Tensor | None, ...]:
        self._refuse_accumulation()
        _copy_in(self._output_gradients, gradients)
        self._backward.replay()
        return tuple(None if gradient is None else gradient.detach() for gradient in self._input_gradients)

    def _refuse_accumulation(self) -> None:
        """Autograd keeps the graph's own buffer as `.grad`. A chip overwrites that, and then adds it to itself."""
        for parameter, gradient in zip(self._parameters, self._input_gradients[len(self._arguments) :], strict=True):
            kept = parameter.grad
            if kept is not None and gradient is not None and kept.numel() and kept.data_ptr() == gradient.data_ptr():
                raise RuntimeError(
                    "a parameter's .grad is still the graph's buffer from the last backward pass, so a chip would give "
                    "twice the new gradient. Call zero_grad(set_to_none=True) between passes. To accumulate, set each "
                    ".grad to zeros before the first pass."
                )

    def _call(self, *args: Any) -> Any:
        arguments = tree_leaves(args)
        if len(arguments) != len(self._arguments):
            raise TypeError(f"this callable was graphed with {len(self._arguments)} tensors, not {len(arguments)}")
        outputs = _Replay.apply(self, *arguments, *self._parameters)  # type: ignore[no-untyped-call]
        return tree_unflatten(outputs, self._structure)

    def _differentiate(self, outputs: Sequence[Tensor], gradients: Sequence[Tensor]) -> list[Tensor | None]:
        """A gradient or None for each input."""
        pairs = [pair for pair in zip(outputs, gradients, strict=True) if pair[0].requires_grad]
        wanted = [tensor for tensor in self._inputs if tensor.requires_grad]
        if not pairs or not wanted:
            return [None] * len(self._inputs)
        roots, root_gradients = zip(*pairs, strict=True)
        found = iter(torch.autograd.grad(roots, wanted, root_gradients, allow_unused=self._allow_unused))
        return [next(found) if tensor.requires_grad else None for tensor in self._inputs]


class _Replay(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, graphed: _Graphed, *inputs: Tensor) -> tuple[Tensor, ...]:
        context.graphed = graphed
        return graphed.replay_forward(inputs)

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        return None, *context.graphed.replay_backward(gradients)


def _checked_parameters(module: torch.nn.Module) -> list[Tensor]:
    if module._backward_hooks or module._forward_hooks or module._forward_pre_hooks:
        raise RuntimeError("Modules must not have hooks registered at the time they are passed. Register them later.")
    if any(buffer.requires_grad for buffer in module.buffers()):
        raise RuntimeError("In a graphed module only parameters may be trainable, and one of its buffers is.")
    return list(module.parameters())


def _copy_in(captured: Sequence[Tensor], given: Sequence[Tensor]) -> None:
    for target, source in zip(captured, given, strict=True):
        if target.data_ptr() != source.data_ptr():
            target.detach().copy_(source)
