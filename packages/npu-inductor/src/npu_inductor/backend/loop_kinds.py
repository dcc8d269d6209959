"""Products, scans and scatters: the loops that cannot fuse as freely as the others."""

from __future__ import annotations

from collections.abc import Sequence

from torch._inductor import ir
from torch._inductor.scheduler import SchedulerNode

from npu_inductor.backend.domain import Domain, common_domain, is_made_of, refine


def can_share_kernel(nodes: Sequence[SchedulerNode], domain: Domain) -> bool:
    """A scan or a scatter has a kernel to itself, and a product shares its own only with an epilogue."""
    if any(is_made_of(node, ir.Scatter) or is_made_of(node, ir.Scan) for node in nodes):
        return False
    product = next((node for node in nodes if node.is_native_matmul()), None)
    if product is None:
        return True
    elements = product.group[1][0]
    is_epilogue = all(
        not node.is_reduction() and node.group[1][0] == elements and not _is_guarded(node)
        for node in nodes
        if node is not product
    )
    # Splitting an axis for the epilogue's sake would shrink the cube's tiles.
    return is_epilogue and refine(domain, nodes) == common_domain([product])


def _is_guarded(node: SchedulerNode) -> bool:
    return any(node._body.has_op(op) for op in ("masked", "indirect_indexing", "check_bounds"))
