"""How an operator of torch_npu is declared, and how its formula becomes a kernel."""

from __future__ import annotations

import contextlib
import functools
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from npu_core.device import observing
from npu_core.device.inside_kernel import inside_kernel
from npu_core.device.operators.checks import Refusal
from npu_core.device.recording.formulas import record_formula
from npu_core.device.recording.streams import recording_stream
from npu_core.device.recording.tasks import Accesses
from npu_core.torch_compat.schemas import Schema, parse_schema, tree_leaves, tree_map_only

Arguments = dict[str, Any]
"""Every argument of a call by its name, with the schema's defaults filled in."""


@dataclass(frozen=True)
class Operator:
    """An operator of the simulated device, which scripts call as `torch_npu.NAME` or `torch.ops.npu.NAME`."""

    schema: str
    """In torch's notation. It may start with another namespace than `npu::`. torch_npu renames `self` to `input`."""
    formula: Callable[..., Any]
    """Takes every argument by name, refuses what the chip refuses, and computes the results with torch's operators."""
    shapes: Callable[..., Any] | None = None
    """The meta kernel, with the same arguments. Only a formula that reads the values of tensors needs one."""
    gradients: tuple[str, ...] = ()
    """The arguments that get a gradient. The backward pass runs the formula again and differentiates it."""
    differentiable_results: int = 1
    """How many of the first results carry a gradient."""
    on_host: tuple[str, ...] = ()
    """The tensor arguments that may be on the CPU."""
    in_place: tuple[str, ...] = ()
    """The arguments that the formula writes into and returns as its first results, whatever the schema says."""
    one_kernel: bool = False
    """Keeps `torch.compile` from fusing the formula, as it must if the temporaries are much larger than the results."""
    composite: bool = False
    """The formula only calls other operators. Autograd and `torch.compile` see those, and nothing is copied."""

    @functools.cached_property
    def parsed(self) -> Schema:
        name, _, rest = self.schema.strip().partition("(")
        namespace = "" if "::" in name else "npu::"
        return parse_schema(f"{namespace}{name}({re.sub(r'(?<= )self(?=[,)=])', 'input', rest)}")

    @property
    def name(self) -> str:
        """Such as `npu::npu_swiglu`, or `npu::npu_swiglu.out` for an overload."""
        return ".".join(filter(None, (self.parsed.name, self.parsed.overload_name)))

    @property
    def is_public(self) -> bool:
        """The namespace `npu_internal` holds the parts of composite operators, which torch_npu does not have."""
        return not self.name.startswith("npu_internal::")

    @property
    def fuses(self) -> bool:
        return not (self.one_kernel or self.composite or self.shapes or self.in_place or self.parsed.is_mutable)

    @property
    def is_query(self) -> bool:
        """Whether it only tells the host of a tensor's layout, as `get_npu_format` does, and so runs no kernel."""
        return not self.parsed.is_mutable and not any("Tensor" in str(result.type) for result in self.parsed.returns)

    def bind(self, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> Arguments:
        """torch's dispatcher has checked the call, but leaves out the arguments that equal their defaults."""
        return {
            parameter.name: args[index] if index < len(args) else kwargs.get(parameter.name, parameter.default_value)
            for index, parameter in enumerate(self.parsed.arguments)
        }

    def kernel(self, *args: Any, **kwargs: Any) -> Any:
        arguments = self._on_one_device(self.bind(args, kwargs))
        with self._named_in_errors():
            return run_as_one_kernel(self, arguments)

    def meta_kernel(self, *args: Any, **kwargs: Any) -> Any:
        arguments = self._on_one_device(self.bind(args, kwargs))
        with self._named_in_errors(), torch.autocast("npu", enabled=False):
            return self.predict(**arguments)

    def predict(self, /, **arguments: Any) -> Any:
        """The results for arguments that have no values."""
        return self._as_new_tensors((self.shapes or self.formula)(**arguments))

    def lowering(self, *args: Any, **kwargs: Any) -> Any:
        return self.formula(**self.bind(args, kwargs))

    @contextlib.contextmanager
    def _named_in_errors(self) -> Iterator[None]:
        try:
            yield
        except (Refusal, NotImplementedError) as error:
            error.args = (f"{self.parsed.name.partition('::')[2]}: {error}",)
            raise

    def _on_one_device(self, arguments: Arguments) -> Arguments:
        devices = {
            leaf.device: name
            for name, value in arguments.items()
            if name not in self.on_host
            for leaf in tree_leaves(value)
            if isinstance(leaf, Tensor)
        }
        for device, name in devices.items():
            if device.type not in ("npu", "meta"):
                raise NotImplementedError(f"torch_npu's operators run only on the npu, but {name} is on {device}")
        if len(devices) > 1:
            found = " and ".join(f"{name} is on {device}" for device, name in devices.items())
            raise RuntimeError(f"Expected all tensors to be on the same device, but {found}")
        return arguments

    def _as_new_tensors(self, results: Any) -> Any:
        """A kernel's results are contiguous and share no memory, unless the schema says that one is an argument."""
        if not (returns := self.parsed.returns):
            return None
        copy = functools.partial(torch.clone, memory_format=torch.contiguous_format)
        made = tuple(
            result if declared.alias_info else tree_map_only(Tensor, copy, result)
            for declared, result in zip(returns, (results,) if len(returns) == 1 else results, strict=True)
        )
        return made[0] if len(made) == 1 else made


def operator(schema: str, **fields: Any) -> Callable[[Callable[..., Any]], Operator]:
    """Declare an `Operator` whose formula is the decorated function."""
    return lambda formula: Operator(schema, formula, **fields)


def run_as_one_kernel(declared: Operator, arguments: Arguments) -> Any:
    """Run a formula as a chip runs the operator: as one task on the stream, whose results alone take memory."""
    reads, writes = _accesses(declared, arguments)
    if (stream := recording_stream(reads + writes)) and not declared.is_query:
        accesses = Accesses(reads, writes)
        return record_formula(stream, declared.name, declared.formula, declared.predict, arguments, accesses)
    observing.note_launch(declared.name, reads, writes)
    with inside_kernel():
        results = declared.formula(**arguments)
    for tensor in writes:  # The formula may have given an `out=` a larger storage.
        torch.ops.npu_device.count_storage(tensor)
    return declared._as_new_tensors(results)


def _accesses(declared: Operator, arguments: Arguments) -> tuple[list[Tensor], list[Tensor]]:
    """The tensors on the npu that a call reads, and those that it writes."""
    reads: list[Tensor] = []
    writes: list[Tensor] = []
    for parameter in declared.parsed.arguments:
        leaves = tree_leaves(arguments[parameter.name])
        tensors = [leaf for leaf in leaves if isinstance(leaf, Tensor) and leaf.device.type == "npu"]
        is_written = parameter.alias_info is not None and parameter.alias_info.is_write
        if is_written:
            writes += tensors
        if not (is_written and parameter.kwarg_only):
            reads += tensors
    return reads, writes
