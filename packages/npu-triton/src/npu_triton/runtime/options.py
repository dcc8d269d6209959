"""The keywords of a launch that are no arguments of the kernel."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from npu_triton.builtins.debugging import is_debugging
from npu_triton.compiler.kernel import CompileOptions

_NAMES = """
add_auto_scheduling allow_fp8e4nv allowed_dot_input_precisions arch auto_blockify_size auto_tile_and_bind_subblock
auto_vectorize_v2_max_fused_ops_num backend_name bisheng_options cluster_dims code_motion compile_mode compile_on_910_95
debug default_dot_input_precision deprecated_fp8_dtypes disable_auto_inject_block_sync disable_fma
disable_size_align_for_cast disable_tightly_coupled_buffer_reuse enable_auto_bind_sub_block enable_auto_blockify
enable_auto_vectorize_v2 enable_bishengir_simt_optimization enable_buffer_insert_optimization enable_cce_vf_auto_sync
enable_cce_vf_remove_membar enable_costmodel_backend enable_cross_if_fusion enable_cube_block_merge
enable_drop_unit_dims enable_dynamic_cv_pipeline enable_flatten enable_fp_fusion enable_hivm_auto_cv_balance
enable_mask_fallback_conversion enable_mixed_cv enable_nd2nz_on_vector enable_persistent enable_preload
enable_select_analysis enable_simt_reorder_instruction enable_sync_block_lock enable_ub_refine_opt enable_ubuf_saving
enable_vf_fusion enable_warp_specialization extern_libs force_simt_only force_simt_template
has_auto_blockify_blacklist_op hfusion_enable_multiple_consumer_fusion inject_barrier_all inject_block_all
instrumentation_mode inter_cache_num intra_cache_num ir_override kernel_name launch_cooperative_grid
limit_auto_multi_buffer_buffer limit_auto_multi_buffer_of_local_buffer limit_auto_multi_buffer_only_for_local_buffer
llvm_version load_cache_num max_num_imprecise_acc_default mix_mode multibuffer num_ctas num_stages num_warps ops_reorder
optimize_dynamic_offset optimize_epilogue parallel_mode plan_memory_strategy prevec_max_fused_ops_num sanitize_overflow
set_workspace_multibuffer shared_mem_dynamic_size simt_stack_limit storage_align stream superblock_factor
supported_fp8_dtypes sync_solver tile_mix_cube_loop tile_mix_vector_loop unit_flag use_bytecode vf_fusion_mode
vf_merge_level warp_size
"""
LAUNCH_KEYWORDS = frozenset(_NAMES.split())
"""The fields of Triton-Ascend's `NPUOptions`. Most of them steer only the vendor's compiler."""


def compile_options(keywords: Mapping[str, Any], debug: bool | None) -> CompileOptions:
    return CompileOptions(
        bool(keywords.get("debug", debug)) or is_debugging(),
        keywords.get("multibuffer") is not False,
        bool(keywords.get("force_simt_only")) or keywords.get("compile_mode") == "simt_only",
    )
