"""Makes `torch.empty` and similar factories return poison on the CPU too. Needed for torch 2.10 to 2.14.

device/csrc/cpu_factories.h says why, and how.
"""

from __future__ import annotations

import ctypes
import types

import torch

_FUNCTIONS = ("empty", "empty_like", "empty_strided", "empty_permuted")
_METHODS = ("new_empty", "new_empty_strided", "resize_")


def poison_cpu_factories(library: ctypes.PyDLL) -> str | None:
    """The change cannot be undone. Returns the name of a factory that torch defines in an unknown way, if any."""
    # These are the built-in functions, even where a script has wrapped the public names.
    factories = [getattr(torch._C._VariableFunctions, name) for name in _FUNCTIONS]
    factories += [getattr(torch._C.TensorBase, name).__get__(torch.default_generator.get_state()) for name in _METHODS]
    for index, factory in enumerate(factories):
        # A built-in function's first field points to its `PyMethodDef`, which all its bindings share.
        definition = ctypes.c_void_p.from_address(id(factory) + object.__basicsize__)
        is_built_in = isinstance(factory, types.BuiltinFunctionType)
        if not (is_built_in and library.npu_device_poison_cpu_factory(index, definition, factory.__name__.encode())):
            return str(factory.__name__)
    return None
