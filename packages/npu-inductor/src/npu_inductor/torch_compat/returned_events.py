"""Makes a compiled function use and return the event that its graph recorded. Needed for torch 2.10 to 2.12.

Dynamo returns the event that it made while tracing, which no call ever records. Up to 2.11 it also leaves the result
of `stream.record_event()` out of its table of events, so that nothing can wait for it.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

from torch._dynamo import graph_bytecode_inputs
from torch._dynamo.bytecode_transformation import create_call_function
from torch._dynamo.variables.streams import EventVariable, StreamVariable

from npu_core.device import is_simulated
from npu_core.device.npu.streams import Event
from npu_core.torch_compat.patching import around
from npu_core.torch_compat.release import TORCH
from npu_inductor.torch_compat.device_calls import made_for_each_call


@contextlib.contextmanager
def patch() -> Iterator[None]:
    with contextlib.ExitStack() as stack:
        if TORCH <= (2, 12):
            stack.enter_context(around(EventVariable, "reconstruct")(_look_up)())
        if TORCH <= (2, 11) and is_simulated():
            stack.enter_context(around(StreamVariable, "call_method")(_record_event)())
        yield


def _record_event(stock: Callable[..., Any], stream: Any, tx: Any, name: str, args: Any, kwargs: Any) -> Any:
    if name != "record_event" or stream.device.type != "npu":
        return stock(stream, tx, name, args, kwargs)
    given = [event for event in (*args, *kwargs.values()) if not event.is_constant_none()]
    event = given[0] if given else made_for_each_call(tx, Event, {})
    event.call_method(tx, "record", [stream], {})
    return event


def _look_up(stock: Callable[..., None], event: Any, codegen: Any) -> None:
    if event.user_object_index is None or event.value.device.type != "npu":
        stock(event, codegen)
        return
    table = graph_bytecode_inputs.__name__
    codegen.add_push_null(lambda: codegen.load_import_from(table, "get_external_object_by_index"))
    codegen.extend_output([codegen.create_load_const(event.user_object_index), *create_call_function(1, False)])
