"""Collects the operators of all plugins, and defines them in torch's dispatcher."""

from __future__ import annotations

import functools
import pkgutil
from collections.abc import Callable, Iterator
from importlib import import_module
from typing import Any

import torch

from npu_core import plugins
from npu_core.device import operators
from npu_core.device.operators.definition import Operator
from npu_core.device.operators.gradients import autograd_kernel, backward_of
from npu_core.device.operators.in_place import caller_of, writer_of
from npu_core.torch_compat.uncompiled import never_compiled

_defined: set[str] = set()


def built_in_operators() -> Iterator[Operator]:
    """Every operator that a module of this package declares."""
    for found in pkgutil.walk_packages(operators.__path__, f"{operators.__name__}."):
        yield from (value for value in vars(import_module(found.name)).values() if isinstance(value, Operator))


def all_operators() -> list[Operator]:
    """A later plugin's operator replaces an earlier's of the same name."""
    return list({declared.name: declared for declared in plugins.manager().collect("npu_operators")}.values())


def lowerings() -> Iterator[tuple[str, Callable[..., Any]]]:
    """The formulas that `torch.compile` may fuse. It does so if every operator in one is lowered."""
    return ((declared.name, declared.lowering) for declared in all_operators() if declared.fuses)


def define_operators() -> None:
    """Define the operators that torch does not know yet. Only the simulated device calls this."""
    for forward in all_operators():
        if forward.name in _defined:
            continue
        _defined.add(forward.name)
        library = _define(forward)
        if forward.gradients:
            _define(backward := backward_of(forward))
            library.impl(forward.name, autograd_kernel(forward, backward), "Autograd")


def _define(declared: Operator) -> torch.library.Library:
    if declared.in_place:
        _define(writer := writer_of(declared))
        declared = caller_of(declared, writer)
    namespace, _, schema = str(declared.parsed).partition("::")
    library = _library(namespace)
    library.define(schema)
    if declared.composite:
        library.impl(declared.name, _uncompiled(declared.lowering), "CompositeImplicitAutograd")
        return library
    # The CPU gets the kernel too, because the kernel's refusal is clearer than the dispatcher's.
    for key in ("PrivateUse1", "CPU"):
        library.impl(declared.name, _uncompiled(declared.kernel), key)
    torch.library.register_fake(declared.name, declared.meta_kernel, lib=library)
    return library


def _uncompiled(kernel: Callable[..., Any]) -> Callable[..., Any]:
    """An operator that breaks a graph runs eagerly, where Dynamo would go on to compile its Python kernel."""
    return never_compiled(lambda *args, **kwargs: kernel(*args, **kwargs))


@functools.cache
def _library(namespace: str) -> torch.library.Library:
    return torch.library.Library(namespace, "FRAGMENT")
