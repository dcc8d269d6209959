"""The GPU dialect, with the GPU's meaning. Its kernels run on the simulator's reference level."""

from __future__ import annotations

from npu_core.errors import NpuError, UnsupportedError
from npu_core.pipeline import Options
from npu_tilelang_migrate import model as m
from npu_tilelang_migrate.dialects.gpu import (
    allreduce,
    atomics,
    copies,
    debugging,
    functions,
    gemm,
    grid_sync,
    intrinsics,
    layouts,
    options,
    pointers,
    reducers,
    reductions,
    refusals,
    returns,
    structure,
    warps,
)
from npu_tilelang_migrate.dialects.gpu.lowering import GpuLowering
from npu_tilelang_migrate.dialects.lowering import CompileRequest, Program, launches
from npu_tilelang_migrate.reader.names import Vocabulary

NAMES = Vocabulary()
for _family in (
    refusals,
    structure,
    options,
    layouts,
    functions,
    copies,
    gemm,
    reductions,
    reducers,
    atomics,
    debugging,
    warps,
    allreduce,
    intrinsics,
    returns,
    pointers,
    grid_sync,
):
    NAMES.update(_family.NAMES)

_UNGUARDED = ("tl.disable_safe_memory_access", "tl.disable_safe_memory_legalize")


def lower(kernel: m.Kernel, request: CompileRequest) -> Program:
    guarded = not any(request.pass_configs.get(key) for key in _UNGUARDED)
    for key in (key for key, passes in request.pass_configs.items() if key.endswith(".add_lower_pass") and passes):
        raise UnsupportedError(f"the passes of `{key}` need TVM", hint="take them out", location=kernel.location)
    kernel, kernels = pointers.with_memory_parameters(kernel), []
    for launch in launches(kernel):
        try:
            options.check_options(launch)
            reducers.check_reducers(launch)
            kernels.append(GpuLowering(kernel, launch, guarded).run())
        except NpuError as error:
            raise error.at(launch.location) from None
    extras = {"addresses": "1"} if any(param is pointers.ALL_MEMORY for param in kernel.params) else {}
    return Program(tuple(kernels), Options(target="sim", extras=extras))
