"""Operators that write into arguments and return them.

`torch.compile` takes an operator that writes into its arguments only if the schema says so and no result is an
argument. Some of the vendor's schemas break each rule. Such an operator stays as it is declared, and calls a second
one that keeps both rules.
"""

from __future__ import annotations

import dataclasses
import re
from collections.abc import Callable
from typing import Any

from npu_core.device.operators.definition import Operator
from npu_core.torch_compat.schemas import overload_named


def writer_of(declared: Operator) -> Operator:
    """The operator that does the work of `declared`, and returns only its new tensors."""
    count = len(declared.in_place)
    parameters = str(declared.parsed).partition("(")[2].rpartition(" -> ")[0]
    for name in declared.in_place:
        parameters = re.sub(rf"Tensor(\(\w+!\))? {name}\b", f"Tensor({name}!) {name}", parameters)
    returns = ", ".join(str(result.type) for result in declared.parsed.returns[count:])

    def without_arguments(function: Callable[..., Any]) -> Callable[..., Any]:
        return lambda **arguments: _from_tuple(_to_tuple(function(**arguments))[count:])

    return dataclasses.replace(
        declared,
        schema=f"npu_in_place::{declared.name.partition('::')[2]}({parameters} -> ({returns})",
        formula=without_arguments(declared.formula),
        shapes=declared.shapes and without_arguments(declared.shapes),
        in_place=(),
    )


def caller_of(declared: Operator, writer: Operator) -> Operator:
    """`declared` as a call of its writer."""
    write = overload_named(writer.name)

    def formula(**arguments: Any) -> Any:
        return _from_tuple((*(arguments[name] for name in declared.in_place), *_to_tuple(write(**arguments))))

    return Operator(declared.schema, formula, composite=True)


def _to_tuple(results: Any) -> tuple[Any, ...]:
    return results if isinstance(results, tuple) else () if results is None else (results,)


def _from_tuple(results: tuple[Any, ...]) -> Any:
    return results[0] if len(results) == 1 else results or None
