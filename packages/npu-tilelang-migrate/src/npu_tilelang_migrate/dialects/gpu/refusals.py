"""The names that speak of one GPU's hardware, which the simulator does not model."""

from __future__ import annotations

from npu_tilelang_migrate.reader.names import Vocabulary

NAMES = Vocabulary()

_FAMILIES = (
    (
        "it is a warp intrinsic that the simulator lacks",
        "use `T.shfl_sync`, `T.warp_reduce_sum` and their kin, or `T.reduce_sum` on a fragment",
        "activemask match_all_sync shuffle_elect tvm_warp_activemask",
    ),
    (
        "it belongs to TMA and its barriers",
        "use `T.copy` in a `T.Pipelined` loop",
        """tma_copy tma_load tma_store tma_store_arrive tma_store_wait create_tma_descriptor copy_cluster
        im2col c2d_im2col alloc_barrier alloc_cluster_barrier barrier_wait barrier_arrive mbarrier_wait_parity
        mbarrier_arrive mbarrier_expect_tx mbarrier_arrive_expect_tx cp_async_barrier_noinc fence_proxy_async
        create_list_of_mbarrier get_mbarrier""",
    ),
    (
        "it drives the tensor cores of one GPU",
        "use `T.gemm`",
        """wgmma_gemm wait_wgmma warpgroup_arrive warpgroup_commit_batch warpgroup_wait warpgroup_fence_operand gemm_sp
        tcgen05_gemm tcgen05_gemm_blockscaled tcgen05_mma_arrive tcgen05_cp_warpx4 tcgen05_sf_warp_transpose
        mma_gemm_blockscaled alloc_tmem alloc_descriptor alloc_wgmma_desc tvm_mma_sync tvm_mfma""",
    ),
    (
        "it specialises warps or clusters",
        "let the whole block run each step",
        """ws ws_op WSSync WSID WSPipeline WSScope WSRole WSSchedule annotate_ws_schedule named_barrier_arrive
        ClusterKernel block_rank_in_cluster cluster_sync cluster_arrive cluster_wait clc_try_cancel
        clc_try_cancel_multicast clc_is_canceled clc_get_first_ctaid_x PersistentTileScheduler""",
    ),
    (
        "it is inline PTX or CUDA",
        "write the same in TileLang",
        """ptx_mma ptx_mma_sp ptx_ldmatrix ptx_stmatrix ptx_cp_async ptx_cp_async_bulk ptx_wgmma_ss ptx_wgmma_rs
        ptx_arrive_barrier ptx_wait_barrier import_source call_intrin CUDASourceCodeKernel""",
    ),
    ("it works on raw addresses", "pass a tensor, and index it", "access_ptr address_of"),
    ("it draws from the GPU's own generator", "pass the numbers in a tensor", "rng_init rng_rand rng_rand_float"),
    ("it needs all blocks to run at once", "use one `T.Kernel` for each phase", "sync_global"),
)
for _reason, _hint, _names in _FAMILIES:
    NAMES.refuse(*_names.split(), reason=_reason, hint=_hint)
