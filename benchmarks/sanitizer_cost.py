"""What the sanitizer costs: each example's launches, sanitized and in fast mode, timed in turn in one process.

With `--workloads`, it also times the kernels of the twelve fused workloads, in float16.
"""

import argparse
import contextlib
import functools
import io
import runpy
import sys
import time
from dataclasses import replace
from pathlib import Path

import torch
from workloads import WORKLOADS

import inductor_npu_ext  # noqa: F401
from npu_core import pipeline, plugins
from npu_core.hookspecs import hookimpl

EXAMPLES = Path(__file__).resolve().parents[1] / "examples"
LIMIT = 10
SECONDS = 1.0


class Recorder:
    """Keeps each kernel's first launch."""

    def __init__(self):
        self.launches = {}

    @hookimpl(wrapper=True)
    def npu_launch(self, artifact):
        launch = yield

        def record(*args):
            self.launches.setdefault(launch, (artifact, args))
            launch(*args)

        return record


def times(program):
    """The least seconds that a program's kernels take together, fast and sanitized."""
    with plugins.registered(recorder := Recorder()), contextlib.redirect_stdout(io.StringIO()):
        program()
    fast, sanitized = [], []
    for launch, (artifact, args) in recorder.launches.items():
        fast.append(functools.partial(launch, *args))
        options = replace(artifact.options, extras={**artifact.options.extras, "sanitize": "1"})
        sanitized.append(functools.partial(pipeline.build(artifact.kernel, options).launch, *args))
    samples, deadline = ([], []), time.perf_counter() + SECONDS
    while time.perf_counter() < deadline or len(samples[0]) < 7:
        for launches, seconds in zip((fast, sanitized), samples, strict=True):
            # The first round brings this mode's data back into the host's caches.
            for _ in range(2):
                start = time.perf_counter()
                for launch in launches:
                    launch()
                torch.npu.synchronize()
            seconds.append(time.perf_counter() - start)
    return map(min, samples)


def examples():
    for path in (EXAMPLES / "add_sum.py", *sorted(EXAMPLES.glob("pypto/*.py"))):
        yield str(path.relative_to(EXAMPLES)), functools.partial(runpy.run_path, str(path), run_name="__main__")


def workloads():
    for name, (function, shapes) in WORKLOADS.items():
        inputs = [torch.randn(shape, dtype=torch.float16).npu() for shape in shapes]
        yield name, functools.partial(torch.compile(function, dynamic=False), *inputs)


def show(programs):
    """Print a row for each program, and return the greatest ratio."""
    ratios = []
    for name, program in programs:
        fast, sanitized = times(program)
        ratios.append(sanitized / fast)
        print(f"{name:<28}{fast * 1e3:>10.3f}{sanitized * 1e3:>16.3f}{ratios[-1]:>8.1f}", flush=True)
    return max(ratios)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workloads", action="store_true")
    arguments = parser.parse_args()
    print(f"{'':<28}{'fast, ms':>10}{'sanitized, ms':>16}{'ratio':>8}")
    worst = show(examples())
    if arguments.workloads:
        show(workloads())
    print(
        f"The examples cost at most {worst:.1f} times fast mode, on {torch.get_num_threads()} threads (limit {LIMIT})."
    )
    return int(worst > LIMIT)


if __name__ == "__main__":
    sys.exit(main())
