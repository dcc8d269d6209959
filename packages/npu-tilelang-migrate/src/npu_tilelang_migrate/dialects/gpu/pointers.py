"""Tensors that a kernel lays over a pointer: a parameter, or an address that it reads from a table."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

from npu_core.errors import UnsupportedError
from npu_tilelang_migrate import model as m
from npu_tilelang_migrate.dialects.shared.structure import TensorMaker
from npu_tilelang_migrate.reader.names import Vocabulary, reader

NAMES = Vocabulary()

LOWEST_ADDRESS = m.Var("lowest_address", m.INT64, m.Role.PARAMETER)
MEMORY_SIZE = m.Var("addressed_bytes", m.INT64, m.Role.SYMBOL)
ALL_MEMORY = m.Buffer("addressed", (MEMORY_SIZE,), m.UINT8)
"""A kernel that reads addresses gets two more parameters: the bytes that those lead to, and where they start."""


@dataclass(eq=False)
class AddressedTensor(m.Buffer):
    """A tensor that starts at `address`, which was read from the tensor `table`."""

    address: m.Scalar = 0
    table: m.Buffer = ALL_MEMORY


def addressed_tensors(tree: object) -> list[AddressedTensor]:
    found = (buffer.storage for buffer in m.find(tree, m.Buffer))
    return list(dict.fromkeys(buffer for buffer in found if isinstance(buffer, AddressedTensor)))


def with_memory_parameters(kernel: m.Kernel) -> m.Kernel:
    if not addressed_tensors(kernel.body):
        return kernel
    return replace(kernel, params=(*kernel.params, ALL_MEMORY, LOWEST_ADDRESS))


@NAMES.function("make_tensor", "make_tensor_from_addr", "match_buffer")
def make_tensor(ptr: Any, shape: Any, dtype: Any = "float32", strides: Any = None) -> m.Buffer:
    current, declared = reader(), TensorMaker("make_tensor")(shape, dtype, strides=strides)
    if isinstance(ptr, m.Var) and ptr.role is m.Role.PARAMETER and ptr.dtype == "handle":
        return current.bind_pointer(ptr, declared)
    entry = ptr.value if isinstance(ptr, m.Var) else ptr
    if not isinstance(entry, m.Load) or entry.buffer.scope != "global" or entry.dtype != m.INT64:
        raise UnsupportedError(
            "this address is neither a parameter nor an element of a tensor of `T.ptr`",
            hint="pass a tensor, and index it",
        )
    address = ptr if isinstance(ptr, m.Var) else current.let("address", entry)
    return AddressedTensor(
        "",
        declared.shape,
        declared.dtype,
        "global",
        declared.strides,
        None,
        current.location,
        current.node,
        address,
        entry.buffer,
    )
