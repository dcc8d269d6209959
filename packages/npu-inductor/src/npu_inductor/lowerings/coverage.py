"""Decides for each operator of an npu graph whether it is lowered, and says why if it is not."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import torch
from torch._inductor.ops_handler import OP_NAMES
from torch._ops import OpOverload
from torch.fx import Graph, Node
from torch.fx.experimental.symbolic_shapes import statically_known_true
from torch.utils import _pytree as pytree

from npu_core import pipeline
from npu_core.errors import NpuError
from npu_core.ir import DType
from npu_inductor.lowerings.expansion import expansion_of
from npu_inductor.lowerings.operators import instruction_for
from npu_inductor.lowerings.table import named_arguments


def _names(text: str) -> frozenset[str]:
    return frozenset(text.split())


_MOVES = _names("""
    alias as_strided as_strided_ barrier broadcast_in_dim copy_ detach detach_ diagonal empty empty_strided expand
    expand_as
    inductor_force_stride_order lift_fresh lift_fresh_copy new_empty_strided permute reshape select set_ slice split
    split_with_sizes squeeze squeeze_ sym_numel sym_size sym_storage_offset sym_stride unbind unfold unsqueeze
    unsqueeze_ view view_of _assert_tensor_metadata _unsafe_view
""")
"""They only rename or move elements, so they are lowered for every dtype."""

_COMPOSED = _names("""
    _adaptive_avg_pool2d _neg_view _unsafe_index _unsafe_masked_index addcdiv addcmul amax amin any argmax argmin
    as_strided_copy as_strided_scatter avg_pool2d avg_pool2d_backward cat clone constant_pad_nd convert_element_type
    copy copy_strided diagonal_scatter embedding full gather glu index iota max mean min prod repeat rev
    scalar_tensor select_scatter slice_scatter sum upsample_nearest2d_backward var var_mean
""")
"""Their lowerings are made of indexing, arithmetic and the four reductions."""
_POOLS = _names("""
    _low_memory_max_pool_offsets_to_indices _low_memory_max_pool_with_offsets adaptive_max_pool2d avg_pool3d
    avg_pool3d_backward max_pool2d_with_indices_backward
""")
_PRODUCTS = _names("_int_mm addmm baddbmm bmm mm")
_SCANS = _names("_logcumsumexp cummax cummin cumprod cumsum logcumsumexp")
_RANDOM = _names("inductor_lookup_seed inductor_randint inductor_random")
_SCATTERS = _names("""
    _unsafe_index_put _unsafe_index_put_ _unsafe_masked_index_put_accumulate index_put index_put_ scatter scatter_
    scatter_add scatter_add_ scatter_reduce scatter_reduce_
""")
_LOWERED = _MOVES | _COMPOSED | _POOLS | _PRODUCTS | _SCANS | _SCATTERS | {"checked_index", "instruction", "resize"}

_FAMILIES = {
    "convolutions have no lowering": _names("_convolution convolution convolution_backward"),
    "attention has no lowering": _names(
        "_scaled_dot_product_flash_attention_for_cpu _scaled_dot_product_flash_attention_for_cpu_backward"
    ),
    "seeds come from the device's generator": _names("inductor_seeds"),
    "it copies between devices": _names("device_put"),
}

_ATOMIC_DTYPES = (torch.float32, torch.float16, torch.bfloat16, torch.int8, torch.int16, torch.int32)
_DIVISIONS = _names("div floor_divide fmod remainder")


def tensors_in(values: Any) -> Iterator[torch.Tensor]:
    """The example tensors in a nest of FX nodes and values."""
    for leaf in pytree.tree_leaves(values):
        if isinstance(leaf, Node):
            yield from tensors_in(leaf.meta.get("val"))
        elif isinstance(leaf, torch.Tensor):
            yield leaf


def is_on_npu(node: Node | None) -> bool:
    """Whether a node is an operator that reads or makes an npu tensor."""
    if node is None or not isinstance(node.target, OpOverload):
        return False
    return any(tensor.device.type == "npu" for tensor in tensors_in([node, *node.all_input_nodes]))


def is_host_scalar(tensor: torch.Tensor) -> bool:
    """torch lets a CPU tensor with no dimensions join npu tensors, and Dynamo passes each Python float as one."""
    return tensor.device.type == "cpu" and tensor.dim() == 0


def fallback_reason(node: Node) -> str:
    """Why an npu operator must run eagerly, or an empty string if it can be lowered."""
    target = node.target
    assert isinstance(target, OpOverload)
    name = target.overloadpacket.__name__
    inputs, outputs = list(tensors_in(node.all_input_nodes)), list(tensors_in(node))
    if (expansion := expansion_of(node)) is not None:
        return _operand_reason(name, inputs, outputs) or _expansion_reason(expansion)
    if target.namespace not in ("aten", "prims", "npu_inductor"):
        return "it has no lowering"
    if name in _RANDOM:
        # Their eager stand-ins ignore the seed, which would silently give a backward graph another dropout mask.
        return ""
    if name in _MOVES and target is not torch.ops.aten.view.dtype and _is_plain_move(inputs, outputs):
        return ""
    if family := next((reason for reason, names in _FAMILIES.items() if name in names), ""):
        return family
    if name.startswith("_foreach_"):
        # Inductor lowers these tensor by tensor, when it lowers them at all.
        name = name.removeprefix("_foreach_").removesuffix("_")
        if name not in ("clone", "copy") and instruction_for(name) is None:
            return f"the instruction table has no `{name}`"
    elif name not in _LOWERED:
        if torch.Tag.nondeterministic_seeded in target.tags:
            return "random numbers come from the eager generator"
        if not _is_pointwise(target):
            return "it has no lowering"
        if instruction_for(name) is None:
            return f"the instruction table has no `{name}`"
    if name in ("_unsafe_masked_index", "constant_pad_nd") and isinstance(node.args[-1], Node):
        return "its fill value is not a constant"
    if name == "cumprod" and outputs[0].is_floating_point():
        # Kernels multiply runs of neighbours first, as for a zero that is followed by 128 twos.
        return "a part of a running product may overflow where the whole does not"
    if name in _SCATTERS and (reason := _scatter_reason(node, outputs[0].dtype)):
        return reason
    return _operand_reason(name, inputs, outputs) or _division_reason(name, node, outputs) or _target_reason(name, node)


def _target_reason(name: str, node: Node) -> str:
    """Why the chip cannot do, or a device target cannot write, a pointwise operator's instruction."""
    instruction = str(node.args[0]) if name == "instruction" else None if name in _LOWERED else instruction_for(name)
    if instruction is None:
        return ""
    exponent = node.args[-1] if node.args else None
    if name == "pow" and isinstance(exponent, int | float) and (exponent == 0.5 or exponent in range(-31, 32)):
        return ""  # Inductor takes a root, or multiplies.
    tensors = list(tensors_in([*node.all_input_nodes, node]))
    is_float = any(tensor.is_floating_point() for tensor in tensors)
    dtype = DType.F32 if is_float else DType.from_torch(max((t.dtype for t in tensors), key=lambda d: d.itemsize))
    if dtype is None:
        return ""
    is_rewritten_by_inductor = name.startswith("logical_") or (name in ("isinf", "pow") and not is_float)
    reason = "" if is_rewritten_by_inductor else pipeline.dtype_fault(instruction, dtype)
    try:
        return reason or pipeline.spelling_fault(instruction, dtype)
    except NpuError:
        raise
    except Exception:
        # A pass has crashed on the trial kernel. The real one goes the same way, and that error shows the user's graph.
        return ""


def _expansion_reason(graph: Graph) -> str:
    if graph.find_nodes(op="get_attr"):
        return "its lowering holds a constant tensor"
    reasons = ((step.target, fallback_reason(step)) for step in graph.nodes if is_on_npu(step))
    return next((f"its lowering uses {target}, and {reason}" for target, reason in reasons if reason), "")


def _scatter_reason(node: Node, dtype: torch.dtype) -> str:
    assert isinstance(node.target, OpOverload)
    name = node.target.overloadpacket.__name__
    options = named_arguments(node.target, node.args, node.kwargs)
    if torch.are_deterministic_algorithms_enabled():
        return "a scatter's order is not deterministic"
    if options.get("reduce") not in (None, "add", "sum"):
        return "the chip's scatters can only write or add"
    is_adding = options.get("reduce") or options.get("accumulate") or "_add" in name or "_accumulate" in name
    return f"the chip has no atomic add of {dtype}" if is_adding and dtype not in _ATOMIC_DTYPES else ""


def _is_pointwise(target: OpOverload) -> bool:
    name = target.overloadpacket.__name__
    is_inductors = name in OP_NAMES and name not in ("bucketize", "sort")
    return is_inductors or name.startswith("__") or (torch.Tag.pointwise in target.tags and name[-1] != "_")


def _is_plain_move(inputs: list[torch.Tensor], outputs: list[torch.Tensor]) -> bool:
    kinds = {(tensor.dtype, tensor.device, tensor.layout) for tensor in (*inputs, *outputs)}
    return len(kinds) == 1 and not any(dtype.is_complex or layout != torch.strided for dtype, _, layout in kinds)


def _operand_reason(name: str, inputs: list[torch.Tensor], outputs: list[torch.Tensor]) -> str:
    # A host scalar becomes a float32 parameter, unless torch would compute in its float64.
    is_copy = name in ("copy", "copy_")
    may_pass_scalars = not is_copy and any(tensor.dim() for tensor in inputs)
    for tensor in (*inputs, *outputs):
        if DType.from_torch(tensor.dtype) is None and not (
            may_pass_scalars and is_host_scalar(tensor) and tensor.dtype is torch.float64
        ):
            return f"the chip has no {tensor.dtype}"
        if tensor.layout != torch.strided:
            return f"the layout {tensor.layout} has no lowering"
    dtypes = {tensor.dtype for tensor in (*inputs, *outputs)}
    if torch.uint64 in dtypes and any(dtype.is_floating_point for dtype in dtypes):
        return "the chip cannot convert between torch.uint64 and floats"
    placed = [tensor for tensor in inputs if is_copy or not is_host_scalar(tensor)]
    if len({tensor.device for tensor in (*placed, *outputs)}) > 1:
        return "its tensors are on different devices"
    return ""


def _division_reason(name: str, node: Node, outputs: list[torch.Tensor]) -> str:
    if name not in _DIVISIONS or outputs[0].is_floating_point():
        return ""
    divisor = node.args[1].meta.get("val") if isinstance(node.args[1], Node) else node.args[1]
    if isinstance(divisor, int):
        # A constant is cut to the tensor's width first, so 256 is zero to a uint8.
        is_safe = divisor % (1 << 8 * outputs[0].itemsize) != 0
    else:
        is_safe = isinstance(divisor, torch.SymInt) and outputs[0].itemsize >= 4 and statically_known_true(divisor > 0)
    return "" if is_safe else "the divisor may be zero, which the vector unit does not report for integers"
