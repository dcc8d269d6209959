"""How compile time grows with a kernel's statements, migration with a file's kernels, and the profiler's memory.

A compile time is the CPU time of a script's first launch in an empty cache, the C++ compiler's included.
"""

import argparse
import ast
import gc
import itertools
import os
import runpy
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import torch
from long_kernels import COLS, LANGUAGES, ROWS, SHAPES, can_write, script

from npu_core import settings
from npu_tilelang_migrate.host import SourceFile
from npu_tilelang_migrate.migrate.port import port_file

SHORT, LONG = 200, 2000
FEW_KERNELS, MANY_KERNELS = 12, 120
LIMIT = 12
GPU_EXAMPLES = Path(__file__).parents[1] / "examples" / "tilelang" / "gpu"
MODES = {"fast": "0", "checked": "1"}
"""The values of NPU_CHECK. Only kernels that are written by hand for the NPU have their first launches checked."""
CHECKED_LANGUAGES = ("pypto", "npuir", "atree")
SAMPLE = (
    ("pypto", "chain", "fast"),
    ("pypto", "copies", "checked"),
    ("npuir", "branches", "checked"),
    ("atree", "tiles", "checked"),
    ("gpu", "tiles", "fast"),
    ("inductor", "chain", "fast"),
)

_PROFILED = """\
import sys
import torch
import pypto_pro.language as pl

@pl.jit()
def kernel(x: pl.Tensor[[1, 64], pl.DT_FP32], turns: pl.DT_INT32):
    tile = pl.make_tile(pl.TileType(shape=[1, 64], dtype=pl.DT_FP32), addr=0)
    with pl.section_vector():
        for _ in pl.range(0, turns):
            pl.load(tile, x, [0, 0])

x = torch.ones(1, 64, device="npu")
for number in range(int(sys.argv[1])):
    kernel[None, 1](x, 25_000 + number)
"""
_NPU_WITH_PEAK = """\
import atexit, pathlib, runpy
atexit.register(lambda: print(pathlib.Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]))
runpy.run_module("npu_core", run_name="__main__")
"""


def compile_seconds(language: str, shape: str, mode: str, statements: int) -> float:
    x = torch.rand(ROWS, COLS, device="npu")
    with tempfile.TemporaryDirectory() as scratch:
        os.environ[settings.CACHE_DIR.variable] = f"{scratch}/cache"
        os.environ |= {settings.WORK_PATH.variable: scratch, "TORCHINDUCTOR_CACHE_DIR": scratch}
        os.environ["NPU_CHECK"] = MODES[mode]
        path = Path(scratch, "long.py")
        path.write_text(script(language, shape, statements))
        gc.collect()
        start = sum(os.times()[:4])
        runpy.run_path(str(path))["run"](x)
        torch.npu.synchronize()
        return sum(os.times()[:4]) - start


def compile_growth(language: str, shape: str, mode: str) -> float:
    # The first kernel pays for the imports, and for the libraries that are built once for a user.
    _, short, long = (compile_seconds(language, shape, mode, statements) for statements in (4, SHORT, LONG))
    times = f"{short:5.2f} s for {SHORT} statements, {long:5.2f} s for {LONG}"
    print(f"{language:10}{shape:10}{mode:9}{times}: x{long / short:.1f}", flush=True)
    return long / short


def migration_seconds(kernels: int) -> float:
    """The CPU time to port one file that holds the examples' GPU kernels over and over, each under a new name."""
    examples = [SourceFile.open(path) for path in sorted(GPU_EXAMPLES.glob("*.py"))]
    text = ""
    for number, example in enumerate(itertools.islice(itertools.cycle(examples), kernels)):
        first = next(node for node in example.tree.body if isinstance(node, ast.FunctionDef))
        text += "".join(example.lines[: first.end_lineno]).replace(f"def {first.name}(", f"def kernel_{number}(")
    gc.collect()
    start = time.process_time()
    port = port_file(SourceFile.of_text(text))
    assert [kernel.refusal for kernel in port.kernels] == [None] * kernels
    return time.process_time() - start


def migration_growth() -> float:
    _, few, many = map(migration_seconds, (1, FEW_KERNELS, MANY_KERNELS))
    times = f"{few:5.2f} s for {FEW_KERNELS} kernels, {many:5.2f} s for {MANY_KERNELS}"
    print(f"{'npu migrate':29}{times}: x{many / few:.1f}", flush=True)
    return many / few


def profiler_megabytes(sets: int) -> float:
    """The peak memory of `npu profile` itself, without its script. 20 launches of this length fill the trace."""
    with tempfile.TemporaryDirectory() as scratch:
        Path(scratch, "sets.py").write_text(_PROFILED)
        command = [sys.executable, "-c", _NPU_WITH_PEAK, "profile", "sets.py", str(sets)]
        output = subprocess.run(command, cwd=scratch, check=True, stdout=subprocess.PIPE, text=True).stdout
    return int(output.split()[-1]) * 1024 / 1e6


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--all", action="store_true", help="every language, shape and mode, and not a sample")
    every = [
        (language, shape, mode)
        for language, shape, mode in itertools.product(LANGUAGES, SHAPES, MODES)
        if can_write(language, shape) and (mode == "fast" or language in CHECKED_LANGUAGES)
    ]
    cases = every if parser.parse_args().all else SAMPLE
    few, many = map(profiler_megabytes, (20, 200))
    print(f"npu profile takes {few:.0f} MB for 20 sets of arguments, {many:.0f} MB for 200: x{many / few:.1f}")
    worst = max(migration_growth(), *(compile_growth(*case) for case in cases))
    print(f"Ten times the statements or kernels take at most {worst:.1f} times as long. The limit is {LIMIT}.")
    return int(worst > LIMIT)


if __name__ == "__main__":
    sys.exit(main())
