"""The Python module that calls a graph's kernels. It holds their text, so that it works from Inductor's cache."""

from __future__ import annotations

from typing import Any

import torch
from torch._inductor.codegen.wrapper import PythonWrapperCodegen, SubgraphPythonWrapperCodegen
from torch._inductor.ir import GraphPartitionSignature
from torch._inductor.virtualized import V

from npu_core import ir
from npu_inductor.ascir.graph import Graph
from npu_inductor.backend.dispatch import operators_of
from npu_inductor.codegen.kernel import generate_kernel
from npu_inductor.runtime import build_options


class NpuWrapper(PythonWrapperCodegen):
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
        for operator, count in operators_of(V.graph.module).items():
            self.header.writeline(
                f"npu_runtime.note_operator{count, operator.name, operator.signature, operator.reason}"
            )

    def make_allocation(self, name: str, device: torch.device, *args: Any, **kwargs: Any) -> str:
        # Inductor leaves the index out, since it expects to be inside a device guard.
        line: str = super().make_allocation(name, device, *args, **kwargs)  # type: ignore[no-untyped-call]
        return line.replace("device='npu'", f"device='{device}'")

    def call_npu_kernel(self, name: str, graph: Graph, arguments: list[str]) -> None:
        # Equal kernels from different lines are kept apart, so that a fault names the right one.
        key = repr((name, [node.location for node in graph.nodes]))
        if key not in self.src_to_kernel:
            is_taken = name in self.src_to_kernel.values()
            self.src_to_kernel[key] = f"{name}_{self.next_kernel_suffix()}" if is_taken else name
            text = ir.to_text(generate_kernel(name, graph, build_options()))
            quoted = text.replace("\\", "\\\\").replace("'''", r"\'\'\'")
            self.define_kernel(self.src_to_kernel[key], f"npu_runtime.load_kernel('''\\\n{quoted}''')", gpu=False)
        self.generate_kernel_call(self.src_to_kernel[key], arguments, triton=False)

    def _generate_kernel_call_helper(self, kernel_name: str, call_args: Any, **options: Any) -> None:
        if options["device"].type == "npu":
            self.writeline(self.wrap_kernel_call(kernel_name, call_args))  # type: ignore[no-untyped-call]
        else:
            super()._generate_kernel_call_helper(kernel_name, call_args, **options)


class _SubgraphWrapper(SubgraphPythonWrapperCodegen, NpuWrapper):
    """For the branches and bodies of `cond`, `while_loop` and their kin."""
