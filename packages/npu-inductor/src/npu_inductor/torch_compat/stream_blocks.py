"""Keeps a graph's operators on the streams that the program chose. Needed for torch 2.10 to 2.12.

Before 2.12, Inductor ignores `with stream`, and AOTAutograd drops the waits between streams, so such a graph runs
eagerly. 2.12 keeps both, but enters every stream as one of CUDA's.
"""

from __future__ import annotations

import contextlib
from typing import Any
from unittest import mock

import torch
from torch._dynamo.graph_bytecode_inputs import get_external_object_by_index
from torch._inductor.codegen import wrapper
from torch.fx import Node, has_side_effect

from npu_core.torch_compat.dynamo_graphs import stream_of
from npu_core.torch_compat.patching import Patch
from npu_core.torch_compat.release import TORCH


def patch() -> Patch:
    if TORCH != (2, 12):
        return contextlib.nullcontext()
    return mock.patch.object(wrapper.EnterCudaStreamContextLine, "codegen", _enter_stream)


def _enter_stream(line: Any, code: Any) -> None:
    code.writeline(f"with {stream_name(line.stream_idx)}:")
    code.do_indent()


def stream_name(index: int) -> str:
    """The name of a stream's variable in Inductor's wrapper."""
    from torch._inductor.stream_utils import get_stream_name  # New in 2.12.

    return get_stream_name(index)


def is_lost_in_compiling(node: Node) -> bool:
    """Whether a node of Dynamo's graph has a stream, or orders streams, and this torch would compile that away."""
    if TORCH >= (2, 12):
        return False
    is_of_streams = node.target is get_external_object_by_index or str(node.target).startswith("streams.")
    return is_of_streams or stream_of(node) is not None


def synchronize_operator() -> Any:
    """The operator that waits for a device. It is defined here for a torch that lacks it."""
    if not hasattr(torch.ops.streams, "synchronize_device"):
        operator = torch.library.custom_op("streams::synchronize_device", _synchronize, mutates_args=())
        operator.register_fake(lambda device_type, device_index: None)
        has_side_effect(torch.ops.streams.synchronize_device.default)
        has_side_effect(torch.ops.streams.synchronize_device)
    return torch.ops.streams.synchronize_device


def _synchronize(device_type: str, device_index: int) -> None:
    torch.accelerator.synchronize(torch.device(device_type, device_index))
