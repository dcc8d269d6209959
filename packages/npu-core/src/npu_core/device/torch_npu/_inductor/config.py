"""`torch_npu._inductor.config`: facts about the chip, and switches of torch_npu's code generators.

Scripts may read and set the switches. None has an effect, since those generators do not run here.
"""

from __future__ import annotations

import logging
from types import SimpleNamespace
from typing import NoReturn

from npu_core.device.missing import not_provided
from npu_core.device.npu.devices import get_device_properties, get_soc_version

log = logging.getLogger("torch_npu._inductor.config")

Ascend910B1, Ascend310B1, Ascend910_9391, Ascend950 = 220, 240, 250, 260
is_ascend950 = get_soc_version() >= Ascend950
ub_size = (256 if is_ascend950 else 192) * 1024
prop = get_device_properties()
num_cube_core, num_vector_core = prop.cube_core_num, prop.vector_core_num

aggresive_autotune = False  # torch_npu's spelling.
auto_fallback = True
check_accuracy = False
dump_fx_graph = False
enable_costmodel_backend = False
enable_fast_gelu = False
enable_fast_launch = False
enable_fused_matmul_relu = False
enable_grouped_matmul_fusion = False
enable_inplace_buffers = True
enable_multi_slice_concat = False
enable_symbolic_shape_group_autotune = False
enable_welford = False
fallback_warning = False
fasta_autotune = False
inductor_indirect_memory_mode = "simd_simt_mix" if is_ascend950 else None
nddma_switch = is_ascend950
symbolic_group_allow_templates = ("pointwise", "reduction", "persistent_reduction")

catlass = SimpleNamespace(catlass_enabled_ops="mm,addmm,bmm", catlass_epilogue_fusion_enable=False)
flex_attention = SimpleNamespace(enable_npu_optimization=False, flexattention_mask_out=True)
npugraph_trees = SimpleNamespace(disable_cpu_input_check=False)


def __getattr__(name: str) -> NoReturn:
    raise not_provided("torch_npu._inductor.config", name)
