"""Sees the operators that a script calls, and tells which of them would be kernels on a chip."""

from __future__ import annotations

import contextlib
import functools
import threading
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from npu_core.device.operators.table import all_operators
from npu_core.profiling import listening
from npu_core.torch_compat.profiling import QuietMode, has_own_dispatch, is_tracing, run_kernel_of
from npu_core.torch_compat.schemas import tree_leaves
from npu_core.torch_compat.uncompiled import never_compiled

_HOST_ONLY = frozenset({"_unsafe_view", "lift_fresh", "record_stream", "resize_", "resize_as_", "set_"})
_COPIES = frozenset({"copy_", "_to_copy", "_copy_from"})
_COMPARISONS = frozenset({"equal", "allclose"})
"""These read whole tensors on the device, and give the host a bool."""
_OVERWRITES = ("copy_", "fill_", "zero_", "normal_", "uniform_", "bernoulli_", "random_", "_like")
"""The endings of the operators that do not read their first argument. Nor do those that begin with `new_`."""


@dataclass(frozen=True)
class Kernel:
    """An operator that would be one kernel."""

    name: str
    reads: list[Tensor]
    writes: list[Tensor]
    flops: int
    """Those of matrix products and convolutions."""
    namespace: str


class _Thread(threading.local):
    formula_runner: Watcher | None = None
    """Who runs the formula of one of torch_npu's operators, which is one kernel however it is written."""
    inner_flops = 0


_thread = _Thread()


class Watcher(QuietMode):
    """It sees the thread that starts it, and the backward passes of that thread."""

    def __init__(self) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._is_running = False
        self._fused = {declared.name.partition("::")[0] for declared in all_operators()} | {"npu_backward"}

    def start(self) -> None:
        self._is_running = True
        self.__enter__()  # type: ignore[no-untyped-call]

    def stop(self) -> None:
        self._is_running = False
        self.leave()

    def around(self, name: str, args: Sequence[Any]) -> contextlib.AbstractContextManager[object]:
        """Stands around each operator, whose name is such as `aten::add`."""
        return contextlib.nullcontext()

    def on_kernel(self, kernel: Kernel) -> None:
        """It is called within `around`."""

    def on_range(self, name: str | None) -> None:
        """A `record_function` begins or, with None, the innermost one ends."""

    @never_compiled
    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if (
            not self._is_running
            or listening.this_thread.is_hidden
            or not hasattr(func, "overloadpacket")
            or is_tracing()
        ):
            return func(*args, **kwargs)
        if any(map(has_own_dispatch, types)):
            return NotImplemented  # A subclass, such as DTensor, calls operators of plain tensors.
        if func.namespace == "profiler":
            self.on_range(args[0] if "enter" in func.name() else None)
        if func.namespace in ("profiler", "npu_device", "prim"):
            return func(*args, **kwargs)
        if func.has_kernel_for_dispatch_key("CompositeImplicitAutograd") and not func.is_view:
            with self:  # Autograd takes these apart, but inference mode does not.
                if (result := func.decompose(*args, **kwargs)) is not NotImplemented:
                    return result
        if _thread.formula_runner is not None:
            result = func(*args, **kwargs)
            if _thread.formula_runner is self:
                _thread.inner_flops += _flops(func, args, kwargs, result)
            return result
        with self.around(func.name().partition(".")[0], args):
            return self._run(func, args, kwargs)

    def _run(self, func: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        passed_by: list[Watcher] = []
        if func.namespace == "aten" or not _on_device((args, kwargs)):
            result = func(*args, **kwargs)
            flops = _flops(func, args, kwargs, result)
        elif func.namespace in self._fused:
            _thread.formula_runner, _thread.inner_flops = self, 0
            try:
                with self:
                    result = run_kernel_of(func, args, kwargs)
            finally:
                flops, _thread.formula_runner = _thread.inner_flops, None
            # The operator was not dispatched again, so the watchers that began before this one have not seen it.
            passed_by = [mode for mode in self.modes_below() if isinstance(mode, Watcher) and mode._is_running]
        elif "c10d" in func.namespace:
            return func(*args, **kwargs)
        else:
            with self:  # A user's own operator is whatever it calls.
                return run_kernel_of(func, args, kwargs)
        if kernel := _as_kernel(func, args, kwargs, result, flops):
            self.on_kernel(kernel)
            for watcher in passed_by:
                with watcher.around(func.name().partition(".")[0], args):
                    watcher.on_kernel(kernel)
        return result


def _as_kernel(func: Any, args: Sequence[Any], kwargs: Mapping[str, Any], result: Any, flops: int) -> Kernel | None:
    name = func.overloadpacket.__name__
    if func.is_view or torch.Tag.inplace_view in func.tags or name in _HOST_ONLY or "empty" in name:
        return None
    parameters = func._schema.arguments
    given = dict(zip((parameter.name for parameter in parameters), args, strict=False)) | dict(kwargs)
    changed = [given.get(parameter.name) for parameter in parameters if parameter.is_write]
    inputs = [given.get(parameter.name) for parameter in parameters if not parameter.is_out]
    if name.endswith(_OVERWRITES) or name.startswith("new_"):
        inputs = inputs[1:]
    reads, writes = _on_device(inputs), _on_device((changed, result))
    if name in _COMPARISONS and reads:
        return Kernel(name, reads, [], flops, func.namespace)
    if not any(tensor.numel() for tensor in writes) or (name in _COPIES and not reads):
        return None  # Copies to and from the host are no kernels.
    return Kernel(name, reads, writes, flops, func.namespace)


def _on_device(values: Any) -> list[Tensor]:
    """Each npu tensor among nested values, once."""
    tensors = (leaf for leaf in tree_leaves(values) if isinstance(leaf, Tensor) and leaf.device.type == "npu")
    return list({id(tensor): tensor for tensor in tensors}.values())


def _flops(func: Any, args: Sequence[Any], kwargs: Mapping[str, Any], result: Any) -> int:
    formula = _flop_formulas().get(func.overloadpacket)
    return 0 if formula is None else int(formula(*args, **kwargs, out_val=result))


@functools.cache
def _flop_formulas() -> Mapping[Any, Any]:
    from torch.utils.flop_counter import flop_registry  # It is slow to import.

    aten = torch.ops.aten
    # The simulated device takes the CPU's way through `scaled_dot_product_attention`, for which torch has no formula.
    attention, backward = aten._scaled_dot_product_flash_attention, aten._scaled_dot_product_flash_attention_backward
    return flop_registry | {
        aten._int_mm: flop_registry[aten.mm],
        aten.addmm_: flop_registry[aten.addmm],
        aten._addmm_activation: flop_registry[aten.addmm],
        **dict.fromkeys((aten.baddbmm_, aten.addbmm, aten.addbmm_), flop_registry[aten.baddbmm]),
        aten._scaled_dot_product_flash_attention_for_cpu: flop_registry[attention],
        aten._scaled_dot_product_flash_attention_for_cpu_backward: flop_registry[backward],
    }
