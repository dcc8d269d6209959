"""Runs the benchmarks, each in a process of its own: `run.py` for all, or `run.py NAME [ARGUMENTS]` for one."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

BENCHMARKS = (
    "fused_kernels",
    "scaling",
    "models",
    "growth",
    "overheads",
    "pypto_kernels",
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


def main() -> int:
    name, arguments = sys.argv[1:2], sys.argv[2:]
    if not set(name) <= set(BENCHMARKS):
        sys.exit(f"usage: run.py [{' | '.join(BENCHMARKS)}] [ARGUMENTS]")
    failed = False
    for benchmark in name or BENCHMARKS:
        print(f"== {benchmark}", flush=True)
        with tempfile.TemporaryDirectory() as scratch:
            script = Path(__file__).resolve().with_name(f"{benchmark}.py")
            command = [sys.executable, "-m", "npu_core", "run", str(script), *arguments]
            environment = {"NPU_LOG_LEVEL": "warning", **os.environ, **EVEN_ALLOCATOR}
            failed |= subprocess.run(command, cwd=scratch, env=environment, check=False).returncode != 0
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
