"""A kernel that has been built for one set of specialised arguments."""

from __future__ import annotations

import dataclasses
import functools
import math
import operator
import os
import sys
from collections.abc import Callable, Mapping, Sequence
from types import FunctionType, SimpleNamespace
from typing import Any

import torch

from npu_core import chips, device, ir, ops, pipeline
from npu_core.errors import InvalidKernelError, MemoryOverflowError
from npu_triton.capacity.verdict import require_fit
from npu_triton.compiler.kernel import CompileOptions, Traced, as_triton_error, trace
from npu_triton.compiler.parameters import Constant, Kind, signature
from npu_triton.errors import BadLaunchError, OutOfResources
from npu_triton.runtime.addresses import reached_by
from npu_triton.runtime.arguments import read_for_build
from npu_triton.runtime.checks import EXTRAS
from npu_triton.settings import CHECK_UB

_MAX_GRID_SIZE = 2**31 - 1


class CompiledKernel:
    n_regs = n_spills = 0

    def __init__(self, function: FunctionType, kinds: Mapping[str, Kind], options: CompileOptions) -> None:
        device.ensure_device()
        self._function, self._kinds, self._options, self._chip = function, kinds, options, chips.current_chip()
        self._traced = traced = trace(function, kinds, self._chip, options)
        sys.stdout.write(traced.printed)
        self.name = traced.kernel.name
        if CHECK_UB.get() and not options.is_simt:
            self._require_fit()
        self.metadata = SimpleNamespace(name=self.name, shared=0, debug=options.debug, multibuffer=options.multibuffer)
        self._by_reach: dict[int, pipeline.CompiledKernel] = {}
        """A kernel that takes addresses is built for each count of tensors that they lead into."""
        if not traced.takes_addresses:
            self._by_reach[0] = self._build(traced)

    def _require_fit(self) -> None:
        def retrace(name: str, value: int) -> ir.Block:
            kinds = {**self._kinds, name: Constant(value, value)}
            return trace(self._function, kinds, self._chip, self._options).outline

        constants = {name: kind.value for name, kind in self._kinds.items() if isinstance(kind, Constant)}
        sizes = {name: value for name, value in constants.items() if type(value) is int and value > 1}
        require_fit(self.name, self._traced.outline, self._chip, sizes, retrace)

    def _build(self, traced: Traced) -> pipeline.CompiledKernel:
        options = pipeline.Options(self._chip, extras=EXTRAS | {"signature": signature(self._kinds)})
        try:
            return pipeline.build_once(traced.kernel, options, traced.marked)
        except MemoryOverflowError as error:
            found = error.diagnostic
            raise OutOfResources(
                found.message, needed=error.needed, available=error.available, hint=found.hint, location=found.location
            ) from None
        except InvalidKernelError as error:
            raise as_triton_error(error) from None

    @property
    def asm(self) -> dict[str, str]:
        """The kernel in the toolkit's IR, in place of Triton's stages."""
        return {"logical": ir.to_text(self._traced.kernel)}

    def written_tensors(self) -> list[bool] | None:
        """For each tensor among the arguments, whether the kernel may write it. None if it follows addresses."""
        if self._traced.takes_addresses:
            return None
        kernel = self._by_reach[0].artifact.kernel
        written = ops.written_pointers(kernel)
        return [param.name in written for param in kernel.params if isinstance(param, ir.Pointer)]

    def _init_handles(self) -> None:
        """Triton's tutorials call this to load a kernel before they read its metadata."""

    def __getitem__(self, grid: Any) -> Callable[..., None]:
        """Launch this very build. Triton 3.2 leaves out the `tl.constexpr` arguments here, and later ones pass them."""
        return lambda *args, stream=None: self.launch(grid, read_for_build(self._function, self._kinds, args))

    def launch(self, grid: Any, passed: Sequence[Any]) -> None:
        sizes = self._sizes(grid)
        if all(sizes) and self._traced.takes_addresses:
            self._launch_with_addresses([*passed, *sizes])
        elif all(sizes):
            (self._for_overlaps if self._overlaps(passed) else self._by_reach[0]).launch(*passed, *sizes)

    def _overlaps(self, passed: Sequence[Any]) -> bool:
        """Whether the cube core would read, through one argument, a storage that is written through another."""
        return any(
            passed[read].untyped_storage() is passed[written].untyped_storage() for read, written in self._hazards
        )

    @functools.cached_property
    def _hazards(self) -> list[tuple[int, int]]:
        """The pairs of the place of an argument that the cube core loads, and that of another one that is written."""
        kernel = self._traced.kernel
        loads = tuple(call for call in ir.calls(kernel.body) if call.op == "load")
        places = {param.name: place for place, param in enumerate(kernel.params)}
        read = {pointer.name for pointer in ir.find(loads, ir.Pointer)}
        written = ops.written_pointers(self._by_reach[0].artifact.kernel) if read else ()
        return [(places[one], places[other]) for one in read for other in written if other in places and one != other]

    @functools.cached_property
    def _for_overlaps(self) -> pipeline.CompiledKernel:
        options = dataclasses.replace(self._options, may_overlap=True)
        return self._build(trace(self._function, self._kinds, self._chip, options))

    def _launch_with_addresses(self, passed: list[Any]) -> None:
        reached = reached_by(passed)
        count = 1 << (len(reached) - 1).bit_length()
        if count not in self._by_reach:
            options = dataclasses.replace(self._options, reached=count, may_overlap=True)
            self._by_reach[count] = self._build(trace(self._function, self._kinds, self._chip, options))
        addresses = [one.data_ptr() for one in (*passed, *reached) if isinstance(one, torch.Tensor)]
        for tensor in reached:
            passed += tensor, tensor.numel()
        unused = count - len(reached)
        self._by_reach[count].launch(*passed, *(None, 0) * unused, *addresses, *(0,) * unused)

    def _sizes(self, grid: Any) -> tuple[int, ...]:
        place = self._traced.kernel.location
        try:
            sizes = (*map(operator.index, grid), *(1,) * (3 - len(grid)))
        except TypeError:
            sizes = ()
        if len(sizes) != 3 or not len(grid) or not all(0 <= size <= _MAX_GRID_SIZE for size in sizes):
            hint = "give a tuple of one to three counts, as in kernel[(triton.cdiv(n, BLOCK),)](...)"
            raise BadLaunchError(f"the grid of `{self.name}` cannot be {grid!r}", hint=hint, location=place)
        if (programs := math.prod(sizes)) > chips.MAX_BLOCKS and (obstacle := self._obstacle_to_folding()):
            raise BadLaunchError(
                f"the grid of `{self.name}` has {programs} programs, and a launch takes at most {chips.MAX_BLOCKS}",
                hint=f"the vendor's compiler does not fold them into a loop {obstacle}. Use larger blocks, or launch"
                " one program for each core and loop in it",
                location=place,
                kind="GRID_TOO_LARGE",
            )
        return sizes

    def _obstacle_to_folding(self) -> str:
        if os.environ.get("TRITON_ALL_BLOCKS_PARALLEL", "1").lower() not in ("1", "true"):
            return "while TRITON_ALL_BLOCKS_PARALLEL is off"
        return f"in a kernel with {self._traced.unfoldable}" if self._traced.unfoldable else ""
