"""How long `npu lint` takes from start to exit: for one file, and for 200 copies of the npuir examples."""

import argparse
import itertools
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

EXAMPLES = Path(__file__).resolve().parent.parent / "examples" / "tilelang" / "npuir"
LIMIT_SECONDS = {1: 1.0, 200: 10.0}
FAULT = "T.vconv"


def seconds(count: int) -> float:
    texts = [path.read_text(encoding="utf-8") for path in sorted(EXAMPLES.glob("*.py"))]
    with tempfile.TemporaryDirectory() as scratch:
        for number, text in zip(range(count), itertools.cycle(texts)):
            # One fault in each file shows that each was checked.
            Path(scratch, f"kernel_{number}.py").write_text(text.replace("T.copy", FAULT, 1), encoding="utf-8")
        command = [sys.executable, "-m", "npu_core", "lint", scratch, "--format", "json"]
        start = time.perf_counter()
        done = subprocess.run(command, capture_output=True, text=True, check=False)
        elapsed = time.perf_counter() - start
    if len({finding["file"] for finding in json.loads(done.stdout) if FAULT in finding["message"]}) != count:
        sys.exit(f"not every file was checked:\n{done.stderr}")
    return elapsed


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=5)
    repeats = parser.parse_args().repeats
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    seconds(1)  # Installing a package compiles it to bytecode. In a checkout, the first run does.
    is_late = False
    for count, limit in LIMIT_SECONDS.items():
        median = statistics.median(seconds(count) for _ in range(repeats))
        print(f"{count:>4} files {median:6.2f} s, {median / limit:.2f} of the limit of {limit:g} s")
        is_late |= median >= limit
    return int(is_late)


if __name__ == "__main__":
    sys.exit(main())
