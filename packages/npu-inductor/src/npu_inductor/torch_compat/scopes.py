"""How long each patch is in force. Dynamo's compile lock keeps other threads' graphs out of the two inner scopes.

The patches in `device_hooks`, `older_lowerings` and `random_state` last for the rest of the process.
"""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from types import ModuleType

from npu_core.torch_compat.patching import Patch
from npu_inductor.torch_compat import (
    cast_chains,
    cat_index,
    constant_cumsum,
    current_device,
    custom_operator_clones,
    custom_operator_slices,
    data_assignment,
    device_calls,
    dropout_alias,
    expanded_writes,
    flex_attention,
    float64_casts,
    foreach_lerp,
    foreach_order,
    joint_passes,
    older_patterns,
    reinplacing,
    returned_events,
    returned_views,
    saved_tensors,
    storage_changes,
    stream_blocks,
    tensor_device_flags,
)


def while_registered() -> Patch:
    """The patches of Dynamo, which traces before a graph's device is known. They leave other devices alone."""
    return _applied(
        current_device,
        data_assignment,
        device_calls,
        dropout_alias,
        float64_casts,
        foreach_lerp,
        returned_events,
        tensor_device_flags,
    )


def while_tracing() -> Patch:
    """The patches for AOTAutograd's work on one npu graph."""
    return _applied(
        cast_chains,
        custom_operator_slices,
        expanded_writes,
        flex_attention,
        foreach_order,
        joint_passes,
        older_patterns,
        returned_views,
        saved_tensors,
        storage_changes,
    )


def while_lowering() -> Patch:
    """The patches for Inductor's work on one npu graph. A backward graph is lowered later, at its first use."""
    return _applied(cat_index, constant_cumsum, custom_operator_clones, reinplacing, stream_blocks)


@contextlib.contextmanager
def _applied(*modules: ModuleType) -> Iterator[None]:
    with contextlib.ExitStack() as stack:
        for module in modules:
            stack.enter_context(module.patch())
        yield
