"""Timings that were measured on real chips, by the people who publish them, each with a kernel of the same tiling.

The cycle model's constants may be set from those in `FITTED`, and never from those in `HELD_OUT`.
"""

from typing import NamedTuple

from published import cube, vector
from published.twins import Twin

_PRACTICES = "examples/01_simd_cpp_api/05_best_practices"
SOURCES = {
    "add": f"hicann/asc-devkit 4c68db07 {_PRACTICES}/00_vector_compute/add_high_performance",
    "read": f"hicann/asc-devkit 182c183f {_PRACTICES}/04_memory_access/data_copy",
    "gelu": f"hicann/asc-devkit 55215c13 {_PRACTICES}/02_reg_compute/gelu_high_performance",
    "gemm_gelu": f"hicann/asc-devkit 55215c13 {_PRACTICES}/03_fusion_compute/matmul_gelu_high_performance",
    "softmax": "hicann/cann-samples a934ed9 Samples/2_Performance/softmax_regbase_story",
    "rms_norm": "hicann/cann-samples a934ed9 Samples/2_Performance/rms_norm_quant_story",
    "gemm": "hw-native-sys/pto-isa 3186c381 kernels/manual/a2a3/gemm_performance",
    "fp8_gemm": "hw-native-sys/pto-isa 3186c381 kernels/manual/a5/matmul_mxfp8_performance",
    "fp4_gemm": "hw-native-sys/pto-isa 3186c381 kernels/manual/a5/matmul_mxfp4_performance",
    "attention": "hw-native-sys/pto-isa 3186c381 kernels/manual/common/flash_atten",
}
"""The repository on GitHub, the commit, and the folder whose README.md has the timing."""


class Timing(NamedTuple):
    source: str
    case: str
    chip: str
    """Where a source names only a family, it is the model with the cores and the clock that the source gives."""
    microseconds: float
    twin: Twin


def _adds(chip: str, cores: int, tile: int, *times: float) -> list[Timing]:
    twins = {
        "1 core, by element": vector.add(1, 4096, by_element=True),
        "1 core": vector.add(1, 4096),
        "tiles of 4096": vector.add(cores, 4096),
        f"tiles of {tile}": vector.add(cores, tile),
        "double buffer": vector.add(cores, min(tile, 20992), slots=2),  # The source uses all 256 KiB of a 950's UB.
    }
    return [Timing("add", case, chip, time, twin) for (case, twin), time in zip(twins.items(), times, strict=True)]


def _reads(chip: str, space: str, cores: int, *times: float) -> list[Timing]:
    tiles = [(1, 64), (64, 64), (64, 1024)] if space == "ub" else [(64, 64), (64, 256)]
    twins = {f"{rows} x {cols}": vector.read(space, cores, (rows, cols)) for rows, cols in tiles} | {
        "misaligned": vector.read(space, cores, tiles[-1], width=12287),
        "4 times": vector.read(space, cores, (64, 1024), turns=4),
        "4 times in strips": vector.read(space, cores, (64, 1024), turns=4, strips=4),
    }
    pairs = zip(twins.items(), times, strict=True)
    return [Timing("read", f"to {space.upper()}, {case}", chip, time, twin) for (case, twin), time in pairs]


def _gemm(n: int, time: float) -> Timing:
    return Timing("gemm", str(n), "910_93", time, cube.gemm((n, n, n), (n // 4, n // 6), left_layout="ZZ"))


def _fp8_gemm(n: int, time: float) -> Timing:
    """It leaves out the scales, which are 3% of the bytes."""
    return Timing("fp8_gemm", str(n), "950", time, cube.gemm((n, n, n), (n // 4, n // 8), dtypes=("f8e5m2", "bf16")))


def _fp4_gemm(m: int, k: int, n: int, time: float) -> Timing:
    """A byte stands for two factors. It leaves out the scales, which are 6% of the bytes."""
    twin = cube.gemm((m, k // 2, n), (-(-m // 1024) * 256, -(-n // 2048) * 256), 256, ("f8e5m2", "bf16"))
    return Timing("fp4_gemm", f"{m} x {k} x {n}", "950", time, twin)


def _attention(n: int, time: float) -> Timing:
    """The source does not say which tiling it timed. This is its default."""
    return Timing("attention", str(n), "910B2", time, cube.attention(n))


_CUBE = 8192, 8192, 8192

FITTED = [
    *_adds("910B1", 48, 16384, 1239689.1, 6909.6, 306.58, 268.5, 264.02),
    *_adds("950", 64, 21760, 1228475.4, 8924.0, 310.49, 251.68, 247.67),
    *_reads("910B1", "ub", 48, 564.84, 233.54, 215.82, 275.3, 828.06, 365.74),
    *_reads("910B1", "l1", 24, 300.7, 230.24, 438.76, 899.34, 414.96),
    *_reads("950", "ub", 64, 884.06, 208.64, 188.52, 192.07, 741.58, 354.95),
    *_reads("950", "l1", 32, 245.1, 190.52, 206.61, 732.81, 390.35),
    Timing("gelu", "on tiles", "950", 351.53, vector.gelu(64)),
    Timing("gelu", "in registers", "950", 348.87, vector.gelu(64, in_registers=True)),
    Timing("softmax", "256 x 2048", "950", 10.637, vector.softmax()),
    _gemm(1536, 38.8),
    _fp8_gemm(2048, 38.3),
    _attention(1024, 20.96),
]

HELD_OUT = [
    Timing("rms_norm", "1 core, gain in each turn", "950", 7693, vector.rms_norm(1, reloads_gain=True)),
    Timing("rms_norm", "1 core", "950", 6790, vector.rms_norm(1)),
    Timing("rms_norm", "on tiles", "950", 113.6, vector.rms_norm(64)),
    Timing("rms_norm", "in registers", "950", 84.1, vector.rms_norm(64, in_registers=True)),
    Timing("rms_norm", "in registers, double buffer", "950", 54.3, vector.rms_norm(64, 2, in_registers=True)),
    Timing("gemm_gelu", "GELU alone", "910B1", 369.83, vector.gelu(48)),
    Timing("gemm_gelu", "GEMM alone", "910B1", 4227.6, cube.gemm(_CUBE, (2048, 1536), left_layout="ZZ")),
    Timing("gemm_gelu", "fused", "910B1", 4236.9, cube.gemm(_CUBE, (2048, 1536), left_layout="ZZ", with_gelu=True)),
    Timing("gemm_gelu", "GEMM alone", "950", 2601.3, cube.gemm(_CUBE, (2048, 1024), 256)),
    Timing("gemm_gelu", "fused", "950", 2606.9, cube.gemm(_CUBE, (2048, 1024), 256, with_gelu=True)),
    *map(_gemm, (3072, 6144, 7680), (206.7, 1506.0, 3168.0)),
    *map(_fp8_gemm, (4096, 6144, 8192), (187.9, 602.0, 1474.9)),
    _fp4_gemm(2048, 2048, 2048, 42.5),
    _fp4_gemm(2048, 4096, 4096, 100.3),
    _fp4_gemm(4096, 1024, 8192, 122.6),
    _fp4_gemm(1024, 12288, 4096, 137.7),
    _fp4_gemm(2048, 8192, 8192, 348.9),
    _fp4_gemm(2040, 8192, 8100, 377.3),
]

SEEN = [
    *map(_attention, (2048, 4096, 8192, 16384, 32768), (32.461, 88.902, 292.63, 909.06, 3262.6)),
]
"""No constant is set from these either. But their errors prompted two rules for the L2 cache, so they are no test."""
