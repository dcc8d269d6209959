"""The profiler's cycle model against timings on real chips. It prints the tables of docs/internals/cycle-model.md."""

import argparse
import statistics

import torch
from published.timings import FITTED, HELD_OUT, SEEN, SOURCES, Timing

from npu_core import ir, pipeline
from npu_core.chips import find_chip
from npu_debug.profile import Profile
from npu_debug.profile.observer import Profiler

SETS = {"fitted": FITTED, "held-out": HELD_OUT, "seen": SEEN}
MOST_CHECKED_ELEMENTS = 1 << 24
"""A larger kernel gets a dry run, which does no arithmetic."""


def profile_of(timing: Timing) -> Profile:
    twin, options = timing.twin, pipeline.Options(find_chip(timing.chip), "sim", "step")
    *inputs, output = tensors = twin.allocate()
    is_checked = twin.reference is not None and sum(map(torch.numel, tensors)) <= MOST_CHECKED_ELEMENTS
    for tensor in inputs if is_checked else ():
        tensor.copy_(torch.randint(-2, 3, tensor.shape))
    artifact = pipeline.build(ir.parse(twin.text), options).artifact
    found = Profiler(artifact, dry_run=not is_checked).run(tensors)
    if is_checked:
        expected = twin.reference(*(tensor.float() for tensor in inputs)).to(output.dtype)
        torch.testing.assert_close(output, expected, rtol=0, atol=2e-3)
    return found


def compare(timing: Timing) -> float:
    """Print a row of the table, and return its error."""
    found = profile_of(timing)
    launch = found.modelled_launch_cycles
    modelled = found.microseconds(launch + (found.modelled_cycles - launch) * timing.twin.repeats)
    error = modelled / timing.microseconds - 1
    times = f"{timing.microseconds:,.1f} | {modelled:,.1f} | {error:+.0%}"
    print(f"| {timing.source} | {timing.case} | {timing.chip} | {times} | {found.modelled_bottleneck} |", flush=True)
    return error


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sets", nargs="+", choices=SETS, default=list(SETS))
    parser.add_argument("--sources", nargs="+", choices=SOURCES, default=list(SOURCES))
    options = parser.parse_args()
    for name in options.sets:
        print(f"\n{name}\n| Source | Case | Chip | Published µs | Modelled µs | Error | Bottleneck |")
        if errors := [abs(compare(timing)) for timing in SETS[name] if timing.source in options.sources]:
            near = sum(error <= 0.25 for error in errors)
            print(
                f"{near} of {len(errors)} within 25%; median {statistics.median(errors):.0%}, worst {max(errors):.0%}"
            )


if __name__ == "__main__":
    main()
