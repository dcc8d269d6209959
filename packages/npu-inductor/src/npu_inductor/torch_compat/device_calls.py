"""Teaches Dynamo the simulated device's `torch.npu`. torch_npu does this for its own. Needed for torch 2.10 to 2.14.

Dynamo would trace into these functions, and read or change the device's state only that once, while it compiles.
Instead, queries become guarded constants, and `with torch.npu.stream(s)` marks the nodes inside it, as for CUDA.

The calls that make streams and events, wait, or change the device enter the graph only where it may not break.
Elsewhere they break it, which keeps their exact place among the operators and leaves every method of theirs usable.
"""

from __future__ import annotations

import contextlib
import inspect
from collections.abc import Callable, Iterator
from types import FunctionType
from typing import Any
from unittest import mock

from torch._dynamo import graph_bytecode_inputs, trace_rules
from torch._dynamo.bytecode_transformation import create_call_function
from torch._dynamo.exc import unimplemented
from torch._dynamo.source import GlobalSource
from torch._dynamo.variables import ConstantVariable, UserDefinedClassVariable, VariableTracker
from torch._dynamo.variables.builder import wrap_fx_proxy
from torch._dynamo.variables.ctx_manager import AutocastModeVariable, ContextWrappingVariable, NullContextVariable
from torch._dynamo.variables.streams import EventVariable, StreamContextVariable, StreamVariable
from torch._dynamo.variables.torch import TorchInGraphFunctionVariable

from npu_core.device import is_simulated
from npu_core.device import npu as simulated_npu
from npu_core.device.npu.devices import device_index, exchange_device
from npu_core.torch_compat.cuda_as_npu import cuda_to_npu
from npu_core.torch_compat.patching import around
from npu_core.torch_compat.uncompiled import never_compiled
from npu_inductor.torch_compat.current_device import traced_current_device
from npu_inductor.torch_compat.stream_blocks import synchronize_operator

npu: Any = simulated_npu

Handler = Callable[[Any, Any, dict[str, Any]], Any]
"""It takes Dynamo's translator, what is called, and the arguments by name."""


@contextlib.contextmanager
def patch() -> Iterator[None]:
    if not is_simulated():
        yield
        return
    skipped = {*trace_rules.FORCE_SKIP_FILES, npu.streams.__file__}
    with (
        _patch_rules(),
        _patch_classes(),
        around(StreamVariable, "python_type")(_python_type)(),
        around(EventVariable, "python_type")(_python_type)(),
        mock.patch.object(trace_rules, "FORCE_SKIP_FILES", skipped),
    ):
        yield


@around(trace_rules, "_lookup_inner")
def _patch_rules(stock: Callable[..., Any], function: Any, *args: Any, **kwargs: Any) -> Any:
    is_ours = isinstance(function, FunctionType) and inspect.unwrap(function) in _HANDLERS
    return _DeviceFunction if is_ours else stock(function, *args, **kwargs)


class _DeviceFunction(TorchInGraphFunctionVariable):
    def call_function(self, tx: Any, args: Any, kwargs: Any) -> Any:
        return _trace_call(tx, self.value, args, kwargs)


@around(UserDefinedClassVariable, "call_function")
def _patch_classes(stock: Callable[..., Any], variable: Any, tx: Any, args: Any, kwargs: Any) -> Any:
    return (
        _trace_call(tx, variable.value, args, kwargs)
        if variable.value in _HANDLERS
        else stock(variable, tx, args, kwargs)
    )


def _python_type(stock: Callable[..., type], variable: Any) -> type:
    """Dynamo takes every stream for a plain `torch.Stream`, so `isinstance` would give another answer than in eager."""
    return type(variable.value) if isinstance(variable.value, npu.Stream | npu.Event) else stock(variable)


def _trace_call(tx: Any, called: Any, args: Any, kwargs: Any) -> Any:
    handler = _HANDLERS[inspect.unwrap(called)]  # `transfer_to_npu` puts wrappers of them into `torch.cuda`.
    if handler in _ONLY_IN_WHOLE_GRAPHS and not (tx.one_graph or tx.error_on_graph_break):
        _break_graph(called, "is traced only with fullgraph=True")
    try:
        bound = _signature(called).bind(*args, **kwargs)
    except TypeError as error:
        _break_graph(called, f"cannot take these arguments: {error}")
    return handler(tx, called, {name: value.realize() for name, value in bound.arguments.items()})


def _signature(called: Any) -> inspect.Signature:
    parameters = inspect.signature(called).parameters.values()
    return inspect.Signature([parameter for parameter in parameters if parameter.kind != parameter.VAR_KEYWORD])


def _break_graph(called: Any, why: str) -> None:
    explanation = f"torch.npu.{called.__name__} {why}."
    unimplemented(gb_type="A call of torch.npu that is not traced", context="", explanation=explanation, hints=[])


def _constants(called: Any, arguments: dict[str, Any]) -> dict[str, Any]:
    if not all(value.is_python_constant() for value in arguments.values()):
        _break_graph(called, "is traced only with constant arguments")
    return {name: cuda_to_npu(value.as_python_constant()) for name, value in arguments.items()}


def _query(tx: Any, called: Any, arguments: dict[str, Any]) -> Any:
    traced_current_device(tx)
    value = called(**_constants(called, arguments))
    if ConstantVariable.is_literal(value):
        return ConstantVariable.create(value)
    return VariableTracker.build(tx, value, GlobalSource(tx.output.install_global_by_id("__npu_query", value)))


def _autocast(tx: Any, called: Any, arguments: dict[str, Any]) -> Any:
    mode = called(**_constants(called, arguments))
    return AutocastModeVariable(["npu", mode.fast_dtype, mode._enabled, mode._cache_enabled])


def _stream_block(tx: Any, called: Any, arguments: dict[str, Any]) -> Any:
    match list(arguments.values()):
        case [StreamVariable() as stream]:
            return StreamContextVariable.create(tx, stream)
        case [nothing] if nothing.is_constant_none():
            return NullContextVariable()
    return _break_graph(called, "takes one stream, or None")


def _synchronize(tx: Any, called: Any, arguments: dict[str, Any]) -> Any:
    traced_current_device(tx)
    index = device_index(*_constants(called, arguments).values())
    tx.output.create_proxy("call_function", synchronize_operator(), ("npu", index), {})
    return ConstantVariable.create(None)


def _current_stream(tx: Any, called: Any, arguments: dict[str, Any]) -> Any:
    device = _constants(called, arguments).get("device")
    _outside, *entered = tx.symbolic_stream_state.cur_stream_stack
    for stream in reversed(entered):
        if device is None or stream.device.index == device_index(device):
            return stream
    return made_for_each_call(tx, called, arguments)


def made_for_each_call(tx: Any, called: Any, arguments: dict[str, Any]) -> Any:
    """A stream or an event that is made just before the graph runs. Dynamo's own would be a plain `torch.Stream`."""
    name, constants, device = called.__name__, _constants(called, arguments), traced_current_device(tx)

    def write_call(_index: int, codegen: Any) -> None:
        codegen.add_push_null(lambda: codegen.load_import_from(__name__, "make_object"))
        codegen.extend_output([codegen.create_load_const_unchecked(value) for value in (name, constants, device)])
        codegen.extend_output(create_call_function(3, False))

    index = graph_bytecode_inputs.register_graph_created_object(called(**constants), write_call)
    lookup = tx.output.create_proxy("call_function", graph_bytecode_inputs.get_external_object_by_index, (index,), {})
    return wrap_fx_proxy(tx, lookup)


@never_compiled
def make_object(name: str, arguments: dict[str, Any], device: int) -> Any:
    """Compiled functions call this. Dynamo's table of such objects holds them only weakly."""
    with npu.device(device):
        return graph_bytecode_inputs.stash_graph_created_object(getattr(npu, name)(**arguments))


def _device_block(tx: Any, called: Any, arguments: dict[str, Any]) -> Any:
    traced_current_device(tx)
    return _DeviceBlock([device_index(*_constants(called, arguments).values())])


class _DeviceBlock(ContextWrappingVariable):
    """It changes the device only while Dynamo traces. `current_device.patch` writes the index into the nodes."""

    def enter(self, tx: Any) -> Any:
        outer = exchange_device(*self.target_values)
        self.set_cleanup_hook(tx, lambda: exchange_device(outer))
        return ConstantVariable.create(None)

    def module_name(self) -> str:
        return simulated_npu.__name__

    def fn_name(self) -> str:
        return "device"


_HANDLERS: dict[object, Handler] = {
    inspect.unwrap(called): handler
    for handler, calls in (
        (_query, (npu.current_device, npu.get_device_name, npu.get_device_properties, npu.get_soc_version)),
        (_autocast, (npu.amp.autocast,)),
        (_stream_block, (npu.stream,)),
        (_synchronize, (npu.synchronize,)),
        (_current_stream, (npu.current_stream,)),
        (made_for_each_call, (npu.default_stream, npu.Stream, npu.Event)),
        (_device_block, (npu.device,)),
    )
    for called in calls
}
_ONLY_IN_WHOLE_GRAPHS = (_synchronize, _current_stream, made_for_each_call, _device_block)
