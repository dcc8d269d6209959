"""Sends a graph to eager if it writes through a view that functionalization cannot undo. Needed for torch 2.10 to 2.14.

torch undoes `expand` by adding up the changes of all copies of an element, so `x.expand(2, 4).fill_(3)` does not leave
3 in x. It refuses writes through an overlapping `unfold`, and through `as_strided` of a view.
"""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import Any

import torch
from torch._C import _functionalization
from torch._library.utils import zip_schema
from torch._ops import OpOverload
from torch._subclasses.functional_tensor import FunctionalTensor, FunctionalTensorMode
from torch.utils import _pytree as pytree

from npu_core.torch_compat.patching import around
from npu_inductor.errors import NeedsEager


@contextlib.contextmanager
def patch() -> Iterator[None]:
    try:
        with _refuse_expanded():
            yield
    except RuntimeError as error:
        if "functionaliz" in str(error) and "is banned" in str(error):
            raise NeedsEager("it writes through `unfold` or `as_strided` in a way that torch cannot trace") from error
        if "refers to a single memory location" in str(error):
            # The graph ends in a `copy_` to each input that it writes, and an expanded one refuses that.
            raise NeedsEager("it writes to a tensor whose elements share memory") from error
        raise


@around(FunctionalTensorMode, "__torch_dispatch__")
def _refuse_expanded(stock: Any, mode: Any, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
    if isinstance(function, OpOverload) and function._schema.is_mutable and torch.Tag.inplace_view not in function.tags:
        written = [value for argument, value in zip_schema(function._schema, args, kwargs or {}) if argument.is_write]
        if any(map(_is_expanded, pytree.tree_leaves(written))):
            raise NeedsEager("it writes through `expand`")
    return stock(mode, function, types, args, kwargs)


def _is_expanded(tensor: Any) -> bool:
    views = _functionalization.get_view_meta_sequence(tensor.elem) if isinstance(tensor, FunctionalTensor) else ()
    return any(type(view).__name__.startswith("expand") for view in views)
