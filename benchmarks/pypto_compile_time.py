"""How long the PyPTO examples take to compile: their first launch in an empty cache, less a later launch."""

import argparse
import contextlib
import io
import os
import runpy
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from npu_core import settings

EXAMPLES = Path(__file__).resolve().parent.parent / "examples" / "pypto"
LIMIT_SECONDS = 1.0


def seconds(call: Callable[[], object]) -> float:
    with contextlib.redirect_stdout(io.StringIO()):
        start = time.perf_counter()
        call()
        return time.perf_counter() - start


def compile_seconds(example: Path) -> float:
    """Parsing, code generation, the C++ compiler, the build folder and loading."""
    main = runpy.run_path(str(example))["main"]
    with tempfile.TemporaryDirectory() as scratch:
        os.environ[settings.CACHE_DIR.variable] = f"{scratch}/cache"
        os.environ[settings.WORK_PATH.variable] = scratch
        return seconds(main) - seconds(main)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=5)
    repeats = parser.parse_args().repeats
    examples = sorted(EXAMPLES.glob("*.py"))
    compile_seconds(examples[0])  # The simulator's runtime is built once for a user, and is no kernel's cost.
    medians = []
    for example in examples:
        medians.append(statistics.median(compile_seconds(example) for _ in range(repeats)))
        print(f"{example.stem:<16}{medians[-1]:6.2f} s")
    overall = statistics.median(medians)
    print(f"{'median':<16}{overall:6.2f} s, {overall / LIMIT_SECONDS:.2f} of the limit of {LIMIT_SECONDS:g} s")
    return int(overall >= LIMIT_SECONDS)


if __name__ == "__main__":
    sys.exit(main())
