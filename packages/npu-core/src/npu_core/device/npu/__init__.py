"""`torch.npu` for the simulated device. Each name that it imports from its modules is public."""

# ruff: noqa: F401

from __future__ import annotations

from typing import NoReturn

import torch

from npu_core.device.missing import not_provided
from npu_core.device.npu import amp, devices, memory, random, streams, utils
from npu_core.device.npu.amp import (
    get_amp_supported_dtype,
    get_autocast_dtype,
    is_autocast_enabled,
    is_bf16_supported,
    set_autocast_dtype,
    set_autocast_enabled,
)
from npu_core.device.npu.devices import (
    can_device_access_peer,
    current_device,
    device,
    device_count,
    device_of,
    get_device_name,
    get_device_properties,
    get_soc_version,
    init,
    is_available,
    is_initialized,
    set_device,
    synchronize,
)
from npu_core.device.npu.graphed_callables import make_graphed_callables
from npu_core.device.npu.graphs import (
    ExternalEvent,
    NPUGraph,
    graph,
    graph_task_group_begin,
    graph_task_group_end,
    graph_task_update_begin,
    graph_task_update_end,
    is_current_stream_capturing,
)
from npu_core.device.npu.limits import (
    get_device_limit,
    get_stream_limit,
    reset_stream_limit,
    set_device_limit,
    set_stream_limit,
)
from npu_core.device.npu.memory import (
    caching_allocator_alloc,
    caching_allocator_delete,
    empty_cache,
    get_allocator_backend,
    get_per_process_memory_fraction,
    host_empty_cache,
    host_memory_stats,
    max_memory_allocated,
    max_memory_cached,
    max_memory_reserved,
    mem_get_info,
    memory_allocated,
    memory_cached,
    memory_reserved,
    memory_stats,
    memory_stats_as_nested_dict,
    memory_summary,
    reset_accumulated_host_memory_stats,
    reset_accumulated_memory_stats,
    reset_max_memory_allocated,
    reset_max_memory_cached,
    reset_peak_host_memory_stats,
    reset_peak_memory_stats,
    set_per_process_memory_fraction,
)
from npu_core.device.npu.mstx import mstx
from npu_core.device.npu.pools import MemPool, graph_pool_handle, memory_snapshot, use_mem_pool
from npu_core.device.npu.random import (
    get_rng_state,
    get_rng_state_all,
    initial_seed,
    manual_seed,
    manual_seed_all,
    seed,
    seed_all,
    set_rng_state,
    set_rng_state_all,
)
from npu_core.device.npu.streams import (
    Event,
    ExternalStream,
    Stream,
    StreamContext,
    current_stream,
    default_stream,
    set_stream,
    stream,
)
from npu_core.device.npu.switches import (
    aclnn,
    config,
    conv,
    get_mm_bmm_format_nd,
    is_jit_compile_false,
    matmul,
    set_compile_mode,
    set_mm_bmm_format_nd,
    set_option,
)
from npu_core.device.npu.tensor_types import (
    BFloat16Tensor,
    BoolTensor,
    ByteTensor,
    CharTensor,
    DoubleTensor,
    FloatTensor,
    HalfTensor,
    IntTensor,
    LongTensor,
    ShortTensor,
)
from npu_core.device.npu.utils import clear_npu_overflow_flag, get_npu_overflow_flag, is_support_inf_nan

default_generators: tuple[torch.Generator, ...] = ()

# The private names that torch looks for in a device module.
_initialized = True  # Without it, checkpointing would silently replay dropout with other numbers.
_lazy_init = init
_exchange_device = _maybe_exchange_device = devices.exchange_device
_set_stream_by_id = streams.set_stream_by_id


def _is_in_bad_fork() -> bool:
    return False


def __getattr__(name: str) -> NoReturn:
    raise not_provided("torch.npu", name)
