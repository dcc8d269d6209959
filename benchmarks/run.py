"""Runs the benchmarks, each in a process of its own: `run.py` for all, or `run.py NAME [ARGUMENTS]` for one.

With `--avx2` first, both sides of a comparison are held to AVX2. Without a name, a host with AVX-512 runs the
comparisons with the CPU both ways.
"""

import os
import platform
import re
import subprocess
import sys
import tempfile
from pathlib import Path

BENCHMARKS = (
    "fused_kernels",
    "scaling",
    "models",
    "matmuls",
    "growth",
    "overheads",
    "pypto_kernels",
    "triton_kernels",
    "chip_traffic",
    "cycle_model",
    "first_run",
    "lint_time",
    "pypto_compile_time",
    "sanitizer_cost",
)

# Page faults on a fresh output can cost five times a kernel. The npu device has a caching allocator,
# and these make glibc keep its memory too, so that the CPU's side pays no more for them.
EVEN_ALLOCATOR = {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": "8000000000"}
AGAINST_THE_CPU = "fused_kernels", "models", "matmuls"
HELD_TO_AVX2 = {
    "NPU_HOST_ARCH": "x86-64-v3",
    "TORCHINDUCTOR_CPP_MARCH": "x86-64-v3",
    "ATEN_CPU_CAPABILITY": "avx2",
    "MKL_ENABLE_INSTRUCTIONS": "AVX2",
    "ONEDNN_MAX_CPU_ISA": "AVX2",
}


def run(benchmark: str, arguments: list[str], is_held: bool) -> bool:
    print(f"== {benchmark}{', held to AVX2' if is_held else ''}", flush=True)
    with tempfile.TemporaryDirectory() as scratch:
        script = Path(__file__).resolve().with_name(f"{benchmark}.py")
        command = [sys.executable, "-m", "npu_core", "run", str(script), *arguments]
        environment = {"NPU_LOG_LEVEL": "warning", **os.environ, **EVEN_ALLOCATOR, **(HELD_TO_AVX2 if is_held else {})}
        return subprocess.run(command, cwd=scratch, env=environment, check=False).returncode == 0


def main() -> int:
    is_held = sys.argv[1:2] == ["--avx2"]
    words = sys.argv[2:] if is_held else sys.argv[1:]
    if not set(words[:1]) <= set(BENCHMARKS):
        sys.exit(f"usage: run.py [--avx2] [{' | '.join(BENCHMARKS)}] [ARGUMENTS]")
    cpu = dict(re.findall(r"^(model name|flags)\s*: (.*)", Path("/proc/cpuinfo").read_text(), re.MULTILINE))
    has_avx512 = "avx512f" in cpu.get("flags", "")
    print(f"{cpu.get('model name', platform.machine())}, {'with' if has_avx512 else 'without'} AVX-512")
    passed = [run(benchmark, words[1:], is_held) for benchmark in words[:1] or BENCHMARKS]
    if has_avx512 and not words and not is_held:
        passed += [run(benchmark, [], is_held=True) for benchmark in AGAINST_THE_CPU]
    return int(not all(passed))


if __name__ == "__main__":
    sys.exit(main())
