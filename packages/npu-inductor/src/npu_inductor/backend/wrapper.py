"""The Python module that calls a graph's kernels. It holds their text, so that it works from Inductor's cache."""

from __future__ import annotations

import math
import re
from pathlib import Path
from typing import Any

import torch
from torch._inductor import config
from torch._inductor.codegen.wrapper import PythonWrapperCodegen, SubgraphPythonWrapperCodegen
from torch._inductor.ir import Buffer, GraphPartitionSignature, IRNode, MutableBox, ReinterpretView
from torch._inductor.virtualized import V
from torch.fx import Node

from npu_core import ir, settings
from npu_core.profiling.origins import Origin, users_place
from npu_core.torch_compat.renamed import traced_sizes
from npu_inductor.ascir.graph import Graph
from npu_inductor.backend.check_lines import PrecisionLines, write_layout_checks
from npu_inductor.codegen.kernel import generate_kernel
from npu_inductor.debug import folder as debug_folder
from npu_inductor.debug.scripts import quoted
from npu_inductor.locations import location_of, module_of
from npu_inductor.lowerings.dispatch import operators_of, why_eager
from npu_inductor.lowerings.unwritten import is_unwritten
from npu_inductor.options import build_options
from npu_inductor.torch_compat.stream_blocks import stream_name


class NpuWrapper(PythonWrapperCodegen):
    _precision: PrecisionLines | None = None
    _origin = Origin()

    @staticmethod
    def create(
        is_subgraph: bool,
        subgraph_name: str | None,
        parent_wrapper: PythonWrapperCodegen | None,
        partition_signatures: GraphPartitionSignature | None = None,
    ) -> PythonWrapperCodegen:
        if not is_subgraph:
            return NpuWrapper()  # type: ignore[no-untyped-call]
        assert subgraph_name is not None and parent_wrapper is not None
        return _SubgraphWrapper(subgraph_name, parent_wrapper, partition_signatures)

    def write_header(self) -> None:
        super().write_header()
        self.imports.writelines(["import inductor_npu_ext", "from npu_inductor import runtime as npu_runtime"])
        for (operator, place), count in operators_of(V.graph.module).items():
            self.header.writeline(
                f"npu_runtime.note_operator{count, operator.name, operator.signature, operator.reason, place}"
            )

    def enter_context(self, ctx: Node) -> None:
        """Inductor calls this before it writes each kernel or eager operator, with the last FX node of that."""
        super().enter_context(ctx)  # type: ignore[no-untyped-call]
        self.write_origin(ctx)

    def write_origin(self, node: Node) -> None:
        """Tell the profiler, and whoever reads the module, where the next lines come from."""
        place = users_place(location_of([node]))
        file, line = (place.file, place.line) if place else ("", 0)
        if (origin := Origin(module_of(node), file, line, V.graph.is_backward, why_eager(node))) != self._origin:
            self._origin = origin
            self.writeline(origin.to_comment())  # type: ignore[no-untyped-call]

    def can_reuse(self, input_buffer: Any, output_buffer: Any = None) -> bool:
        """A storage keeps its format, so another result must not move into that of a format cast."""
        maker = getattr(input_buffer, "node", input_buffer)
        if any("_npu_format_cast" in str(origin.target) for origin in getattr(maker, "origins", ())):
            return False
        return bool(super().can_reuse(input_buffer, output_buffer))  # type: ignore[no-untyped-call]

    def make_allocation(
        self,
        name: str,
        device: torch.device,
        dtype: torch.dtype,
        shape: Any,
        stride: Any,
        allocation_shape: Any = None,
        is_pinned: bool = False,
    ) -> Any:
        if device.type != "npu" or config.test_configs.track_memory_lifecycle:
            return super().make_allocation(name, device, dtype, shape, stride, allocation_shape, is_pinned)  # type: ignore[no-untyped-call]
        # Inductor's own line leaves the device's index out, since it expects to be inside a device guard.
        allocator = re.sub(r"\W", "_", f"empty_{device}_{dtype}")
        root = self.get_root_graph() if isinstance(self, _SubgraphWrapper) else self
        if (definition := f"{allocator} = npu_runtime.allocator('{device}', {dtype})") not in root.src_to_kernel:
            root.src_to_kernel[definition] = allocator
            root.header.writeline(definition)
        size, padded, stride = map(self.codegen_python_shape_tuple, (shape, allocation_shape or shape, stride))
        line = f"{name} = {allocator}({padded}, {stride})"
        return line if padded == size else f"{line}.as_strided({size}, {stride})"

    def codegen_allocation(self, buffer: Buffer) -> None:
        name = buffer.get_name()
        if not is_unwritten(buffer) or name in self.allocated or name in V.graph.removed_buffers:
            super().codegen_allocation(buffer)
            return
        self.allocated.add(name)
        size, stride = (self.codegen_python_shape_tuple(part) for part in (buffer.get_size(), buffer.get_stride()))
        options = f"device='{buffer.get_device()}', dtype={buffer.get_dtype()}"
        self.writeline(f"{name} = empty_strided({size}, {stride}, {options})")  # type: ignore[no-untyped-call]

    def codegen_cuda_stream_enter(self, stream_idx: int) -> Any:
        # Inductor names its streams where it enters a GPU's device guard, which npu graphs do not have.
        index = V.graph.scheduler.stream_idx_to_user_obj_idx.get(stream_idx)
        lookup = f"torch._dynamo.graph_bytecode_inputs.get_external_object_by_index({index})"
        context = "torch.npu.stream(None)" if index is None else lookup
        self.writeline(f"{stream_name(stream_idx)} = {context}")  # type: ignore[no-untyped-call]
        return super().codegen_cuda_stream_enter(stream_idx)

    def write_async_compile_wait(self) -> None:
        self.prefix.writeline("npu_runtime.load_kernels(globals())")
        super().write_async_compile_wait()

    def call_npu_kernel(self, name: str, graph: Graph, arguments: list[str]) -> None:
        # Equal kernels from different lines are kept apart, so that a fault names the right one.
        key = repr((name, [node.location for node in graph.nodes]))
        if key not in self.src_to_kernel:
            is_taken = name in self.src_to_kernel.values()
            self.src_to_kernel[key] = f"{name}_{self.next_kernel_suffix()}" if is_taken else name
            text = quoted(_kernel_text(name, graph, arguments))
            self.define_kernel(self.src_to_kernel[key], f"npu_runtime.Kernel({text})", gpu=False)

        buffers = {
            operand.name: code.partition(".")[0] for operand, code in zip(graph.operands, arguments, strict=False)
        }
        inputs = {operand: buffer for operand, buffer in buffers.items() if operand.startswith("asc_input")}
        if settings.LAYOUT_CHECK.get():
            write_layout_checks(self, name, inputs)
        if settings.CHECK_PRECISION.get():
            self._precision = self._precision or PrecisionLines(self)
            self._precision.before_launch(list(inputs.values()))
        self.generate_kernel_call(self.src_to_kernel[key], arguments, triton=False)
        if self._precision:
            self._precision.after_launch(name, [buffers[operand] for operand in buffers if operand not in inputs])

    def generate_return(self, output_refs: list[str]) -> None:
        if self._precision:
            self.wrapper_call.writeline(self._precision.last_line(output_refs))
        if not V.graph.is_inference and not V.graph.is_backward:
            output_refs = list(map(self._with_version_counter, self.get_graph_outputs(), output_refs))
        super().generate_return(output_refs)

    def _with_version_counter(self, output: IRNode, reference: str) -> str:
        """`backward()` must notice if the program has since written to a tensor that a saved view lies in."""
        while isinstance(output, MutableBox):
            output = output.data
        if not isinstance(output, ReinterpretView) or reference == output.get_name():
            return reference
        layout = output.get_layout()
        size, stride = map(self.codegen_python_shape_tuple, (layout.size, layout.stride))
        offset = self.codegen_sizevar(layout.offset)
        return f"npu_runtime.view_of({output.get_name()}, {size}, {stride}, {offset}, {layout.dtype})"

    def _generate_kernel_call_helper(self, kernel_name: str, call_args: Any, **options: Any) -> None:
        if options["device"].type == "npu":
            self.writeline(self.wrap_kernel_call(kernel_name, call_args))  # type: ignore[no-untyped-call]
        else:
            super()._generate_kernel_call_helper(kernel_name, call_args, **options)


class _SubgraphWrapper(SubgraphPythonWrapperCodegen, NpuWrapper):
    """The wrapper for the branches and bodies of `cond`, `while_loop` and the other higher-order operators."""


def _kernel_text(name: str, graph: Graph, arguments: list[str]) -> str:
    options = build_options()
    folder = Path(V.debug.filename(name)).absolute() if config.trace.enabled else None
    if folder:
        debug_folder.add_graph_files(folder, name, graph, options)
    try:
        text = ir.to_text(generate_kernel(name, graph, options))
    except Exception as error:
        raise debug_folder.failed_codegen(error, name, graph, options) from error
    if folder:
        debug_folder.await_build(folder, text, _example_arguments(graph, arguments))
    return text


def _example_arguments(graph: Graph, arguments: list[str]) -> list[object]:
    """The sizes of the call that was traced. A number that only a launch knows is 1."""
    sizes = {str(symbol): int(size) for symbol, size in traced_sizes(V.graph.sizevars).items() if size.is_Integer}
    scalars = {}
    for scalar, code in zip(graph.scalars, arguments[len(graph.operands) :], strict=True):
        try:
            scalars[scalar.symbol] = eval(code, {"math": math, **sizes})
        except NameError:
            scalars[scalar.symbol] = 1
    tensors = [(operand.dtype.to_torch(), int(operand.extent.subs(scalars))) for operand in graph.operands]
    return [*tensors, *scalars.values()]
