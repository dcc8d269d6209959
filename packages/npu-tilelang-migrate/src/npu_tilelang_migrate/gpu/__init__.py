"""The GPU dialect, with the GPU's meaning. Its kernels run on the simulator's reference level."""

from __future__ import annotations

from npu_core.errors import NpuError
from npu_core.pipeline import Options
from npu_tilelang_migrate import model as m
from npu_tilelang_migrate.gpu import atomics, copies, debugging, functions, gemm, reductions, refusals, structure
from npu_tilelang_migrate.gpu.lowering import GpuLowering
from npu_tilelang_migrate.language.names import Vocabulary
from npu_tilelang_migrate.lowering import Program, Request, launches

NAMES = Vocabulary()
for _family in (refusals, structure, functions, copies, gemm, reductions, atomics, debugging):
    NAMES.update(_family.NAMES)

_UNGUARDED = ("tl.disable_safe_memory_access", "tl.disable_safe_memory_legalize")


def lower(kernel: m.Kernel, request: Request) -> Program:
    guarded = not any(request.pass_configs.get(key) for key in _UNGUARDED)
    kernels = []
    for launch in launches(kernel):
        try:
            kernels.append(GpuLowering(kernel, launch, guarded).run())
        except NpuError as error:
            raise error.at(launch.location) from None
    return Program(tuple(kernels), Options(target="sim"))
