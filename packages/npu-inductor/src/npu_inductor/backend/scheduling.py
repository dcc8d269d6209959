"""Decides which of Inductor's loops fuse, and turns each fused group into a kernel and its call."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from typing import Any, cast

import sympy
import torch
from torch._inductor.codegen.common import BackendFeature
from torch._inductor.loop_body import MemoryUsageType
from torch._inductor.scheduler import BaseSchedulerNode, BaseScheduling, FusedSchedulerNode, SchedulerNode
from torch._inductor.utils import get_fused_kernel_name, get_kernel_metadata
from torch._inductor.virtualized import V
from torch.utils._ordered_set import OrderedSet

from npu_core import settings
from npu_core.base.logs import log
from npu_inductor.ascir.text import to_text, topology_hash
from npu_inductor.backend.domain import Domain, common_domain, refine
from npu_inductor.backend.loop_kinds import can_share_kernel
from npu_inductor.backend.parameters import real_name
from npu_inductor.backend.tracing import trace
from npu_inductor.backend.wrapper import NpuWrapper
from npu_inductor.lowerings.mutations import with_aliases

_MAX_TRANSFERS = 32
"""Each transfer takes room in UB, so with more of them, fusing shrinks the tiles by more than it saves."""
_MAX_NAME_LENGTH = 100
_ACCESSES = (MemoryUsageType.LOAD, MemoryUsageType.STORE, MemoryUsageType.STORE_REDUCTION)


class NpuScheduling(BaseScheduling):
    def get_backend_features(self, device: torch.device) -> OrderedSet[BackendFeature]:
        # Kernels split long reductions themselves. In-place reuse is left out because the simulator
        # skips copies only for arguments that a kernel does not also write.
        return OrderedSet([BackendFeature.REDUCE_TO_SINGLE_ELEMENT])

    def group_fn(self, sizes: Sequence[Sequence[sympy.Expr]]) -> tuple[Any, ...]:
        return tuple(V.graph.sizevars.simplify(sympy.prod(part, start=sympy.S.One)) for part in sizes)

    def can_fuse_vertical(self, node1: BaseSchedulerNode, node2: BaseSchedulerNode) -> bool:
        members = [*node1.get_nodes(), *node2.get_nodes()]
        nodes = [node for node in members if isinstance(node, SchedulerNode)]
        if len(nodes) != len(members):
            return False
        # A later sweep of a reduction would load again what an earlier one has overwritten.
        if any(node.is_reduction() for node in nodes) and any(map(_mutates, nodes)):
            return False
        if _writes_under_another_name(nodes):
            return False
        if len({dep for node in nodes for dep in node.read_writes.reads_and_writes()}) > _MAX_TRANSFERS:
            return False
        domain = common_domain(nodes)
        return domain is not None and can_share_kernel(nodes, domain) and _elements_are_independent(nodes, domain)

    can_fuse_horizontal = can_fuse_vertical

    def fuse(self, node1: BaseSchedulerNode, node2: BaseSchedulerNode) -> FusedSchedulerNode:
        return FusedSchedulerNode.fuse(node1, node2)

    def codegen_node(self, node: FusedSchedulerNode | SchedulerNode) -> None:
        assert self.scheduler is not None
        nodes = cast(Sequence[SchedulerNode], node.get_nodes())
        wrapper = cast(NpuWrapper, V.graph.wrapper_code)
        for name in node.get_buffer_names():
            if self.scheduler.can_buffer_be_removed_through_fusion(name, node.get_operation_names()):
                V.graph.removed_buffers.add(name)

        origins, fragment = get_kernel_metadata(nodes, wrapper)
        log.debug(f"Generating kernel for fused:\n{origins}\n{fragment}")
        if settings.COMPILE_DEBUG.get():
            for number, member in enumerate(nodes, 1):
                log.debug(f"Codegen [{number}/{len(nodes)}] {member.debug_str()}")

        domain = common_domain(nodes)
        assert domain is not None, "nodes without a common domain are never fused"
        graph, arguments = trace(nodes, refine(domain, nodes))
        for member in nodes:
            member.mark_run()
        if graph.stores:
            operators = get_fused_kernel_name(nodes, "original_aten")[:_MAX_NAME_LENGTH].rstrip("_")
            name = f"auto{operators}_{topology_hash(graph)}"
            reads = sorted({real_name(dep.name) for dep in node.read_writes.reads})
            writes = [real_name(name) for name in node.get_buffer_names() if name not in V.graph.removed_buffers]
            log.debug(f"{name} reads {reads} and writes {writes}\n{to_text(graph)}")
            # A product or a reduction outweighs what is fused after it, so the kernel counts as its work.
            reductions = (member.node for member in nodes if member.node and member.is_reduction())
            if reduced := [origin for reduction in reductions for origin in reduction.get_origins()]:
                wrapper.write_origin(max(reduced))
            wrapper.make_comment(origins)  # type: ignore[no-untyped-call]
            wrapper.call_npu_kernel(name, graph, arguments)
        self.free_buffers_in_scheduler()

    def codegen_sync(self) -> None:
        V.graph.wrapper_code.writeline(V.graph.device_ops.synchronize())

    def flush(self) -> None:
        """Each kernel is written at once, so nothing waits here."""


def _mutates(node: SchedulerNode) -> bool:
    return any(output.get_mutations() for output in node.get_outputs())


def _writes_under_another_name(nodes: Sequence[SchedulerNode]) -> bool:
    """Whether the nodes write memory that they also read through an eager view, whose indices cannot be compared."""
    written = {real_name(name) for node in nodes if _mutates(node) for name in node.get_buffer_names()}
    read = {real_name(dep.name) for node in nodes for dep in node.read_writes.reads}
    return any(read & (with_aliases([name]) - {name}) for name in written)


def _elements_are_independent(nodes: Sequence[SchedulerNode], domain: Domain) -> bool:
    """Whether each buffer that the nodes write is touched at one index only, so that no point needs another's."""
    written = {real_name(name) for node in nodes for name in node.get_buffer_names()}
    touched: dict[str, set[sympy.Expr]] = defaultdict(set)
    for node in nodes:
        indices = domain.indices(node)
        for entry in (entry for kind in _ACCESSES for entry in node._body.memory_usage[kind]):
            if (name := real_name(str(entry.buffer_name))) in written:
                if indices[entry.index_name].has(*node._body.indirect_vars):
                    return False
                touched[name].add(indices[entry.index_name])
    return all(len(found) == 1 for found in touched.values())
