"""What a new kernel costs to compile, and a tiny one to call, beside stock Inductor on the CPU."""

import os
import statistics
import tempfile
import time

import torch
from timing import medians
from workloads import WORKLOADS

import inductor_npu_ext  # noqa: F401

CALLS = 200


def compile_seconds(function, tensors) -> float:
    torch.compiler.reset()
    start = time.perf_counter()
    torch.compile(function, dynamic=False, fullgraph=True)(*tensors)
    return time.perf_counter() - start


def compare_compiles() -> None:
    for device in ("npu", "cpu"):  # The one-off set-up of both sides.
        compile_seconds(lambda x: x.sin().sum(0), [torch.ones(500, 500, device=device)])
    print(f"{'workload':18} {'simulator s':>11} {'Inductor s':>10} {'share':>6}")
    shares = []
    for name, (function, shapes) in WORKLOADS.items():
        ours, theirs = (
            compile_seconds(function, [torch.ones(shape, device=device) for shape in shapes])
            for device in ("npu", "cpu")
        )
        shares.append(ours / theirs)
        print(f"{name:18} {ours:11.2f} {theirs:10.2f} {shares[-1]:6.2f}", flush=True)
    print(f"{'geometric mean':41} {statistics.geometric_mean(shares):6.2f}")


def compare_calls() -> None:
    compiled = torch.compile(lambda x, y: x * y + 1), torch.compile(lambda x, y: x * y + 1)

    def repeated(function, device):
        x, y = torch.ones(16, device=device), torch.ones(16, device=device)

        def call() -> None:
            for _ in range(CALLS):
                function(x, y)
            torch.npu.synchronize()

        return call

    ours, theirs = (1e6 * t / CALLS for t in medians(list(map(repeated, compiled, ("npu", "cpu"))), 51))
    print(f"a call on 16 elements: {ours:.1f} us, and {theirs:.1f} us in stock Inductor: {ours / theirs:.2f} times")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["TORCHINDUCTOR_NPU_EXT_CACHE_DIR"] = f"{scratch}/kernels"
        os.environ["TORCHINDUCTOR_CACHE_DIR"] = f"{scratch}/inductor"
        compare_compiles()
        compare_calls()
