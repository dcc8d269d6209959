"""The workloads on the simulated NPU beside stock Inductor on the CPU, interleaved and on the same threads."""

import argparse
import statistics
import sys

import torch
from timing import finished, medians
from torch.utils._pytree import tree_leaves
from workloads import WORKLOADS

import inductor_npu_ext  # noqa: F401
import npu_inductor

DTYPES = ("float32", "float16", "bfloat16")


def worst_error(results: object, exact: object) -> float:
    """The largest error, as a share of the largest value."""
    pairs = zip(tree_leaves(results), tree_leaves(exact), strict=True)
    return max(((got.cpu().double() - want).abs().max() / want.abs().max()).item() for got, want in pairs)


def measure(name: str, dtype: torch.dtype, repeats: int) -> float:
    """Print one row, and return our speed as a multiple of the peer's."""
    function, shapes = WORKLOADS[name]
    torch.manual_seed(0)
    torch.compiler.reset()
    on_cpu = [torch.randn(shape).to(dtype) for shape in shapes]
    on_npu = [tensor.npu() for tensor in on_cpu]
    compiled = torch.compile(function, dynamic=False, fullgraph=True)
    with npu_inductor.recording() as record:
        ours = compiled(*on_npu)
    if record.fallbacks or not record.kernels:
        sys.exit(f"{name} was not lowered whole: {[(op.name, op.reason) for op in record.fallbacks]}")
    exact = function(*(tensor.double() for tensor in on_cpu))
    error, peer_error = worst_error(ours, exact), worst_error(compiled(*on_cpu), exact)
    if not error <= 2 * peer_error + 8 * torch.finfo(dtype).eps:
        sys.exit(f"{name} is off by {error:.2g} of its largest value, and stock Inductor by {peer_error:.2g}")
    least_bytes = sum(tensor.nbytes for tensor in tree_leaves((on_cpu, ours)))
    del ours, exact

    # A plain copy that moves as many bytes, and so meets the same caches.
    source, target = torch.ones(2, least_bytes // 8)
    calls = [finished(compiled, *on_npu), lambda: compiled(*on_cpu), lambda: torch.neg(source, out=target)]
    npu, cpu, copy = medians(calls, repeats)
    times = f"{npu * 1e3:12.2f} {cpu * 1e3:11.2f} {cpu / npu:7.2f}"
    print(f"{name:18} {len(record.kernels):7} {times} {least_bytes / copy / 1e9:9.1f} {copy / npu:6.0%}", flush=True)
    return cpu / npu


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workloads", nargs="+", choices=WORKLOADS, default=list(WORKLOADS))
    parser.add_argument("--dtypes", nargs="+", choices=DTYPES, default=DTYPES)
    parser.add_argument("--repeats", type=int, default=25)
    options = parser.parse_args()
    for dtype in options.dtypes:
        print(f"\n{dtype}, {torch.get_num_threads()} threads, medians of {options.repeats}")
        print(f"{'workload':18} {'kernels':>7} {'simulator ms':>12} {'Inductor ms':>11} {'speed':>7} copy GB/s  share")
        ratios = [measure(name, getattr(torch, dtype), options.repeats) for name in options.workloads]
        print(f"{'geometric mean':51} {statistics.geometric_mean(ratios):7.2f}")


if __name__ == "__main__":
    main()
