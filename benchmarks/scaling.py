"""How the simulator's time grows with threads and with size, and its memory with size."""

import ctypes
import gc
import os
import re
from pathlib import Path

import torch
from timing import finished, medians
from workloads import WORKLOADS

import inductor_npu_ext  # noqa: F401
import npu_inductor

SIZES = {"swiglu": (2048, 4096), "layer_norm": (8192, 768), "add_sum": (8192, 1024), "masked_softmax": (32, 512, 512)}
"""The first axis is then made ten times as long. Both sizes are beyond the cores' own caches."""


def compare_threads() -> None:
    cases = {
        "tanh(erf(sin(x)))": (lambda x: x.sin().erf().tanh(), [(2048, 2048)]),
        "matmul": (lambda a, b: a @ b, [(1024, 1024)] * 2),
    }
    for name, (function, shapes) in cases.items():
        call = finished(torch.compile(function), *(torch.randn(shape).npu() for shape in shapes))

        def on(threads, call=call):
            return lambda: (os.environ.update(NPU_THREADS=str(threads)), call())

        one, two = medians([on(1), on(2)], 25)
        print(f"{name:18} two threads are {one / two:.2f} times as fast as one")
    del os.environ["NPU_THREADS"]


def resident_bytes(field: str) -> int:
    return 1024 * int(re.search(rf"{field}:\s+(\d+)", Path("/proc/self/status").read_text())[1])


def peak_bytes(compiled, shapes) -> int:
    """How far making the inputs and calling the kernel raise the process's resident memory."""
    gc.collect()
    torch.npu.empty_cache()
    ctypes.CDLL(None).malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")
    before = resident_bytes("VmRSS")
    finished(compiled, *(torch.ones(shape, device="npu") for shape in shapes))()
    return resident_bytes("VmHWM") - before


def compare_sizes() -> None:
    for name, small in SIZES.items():
        function, shapes = WORKLOADS[name]
        sized = [
            [(factor * small[0], *small[1:]) if shape == shapes[0] else shape for shape in shapes] for factor in (1, 10)
        ]
        torch.compiler.reset()
        compiled = torch.compile(function, dynamic=True)
        with npu_inductor.recording() as first:
            compiled(*(torch.ones(shape, device="npu") for shape in sized[0]))
        with torch.compiler.set_stance("fail_on_recompile"):
            memory = [peak_bytes(compiled, shapes) for shapes in sized]
            times = medians(
                [finished(compiled, *(torch.randn(s, device="npu") for s in shapes)) for shapes in sized], 9
            )
        growth = f"time x{times[1] / times[0]:.1f}, memory x{memory[1] / memory[0]:.1f}"
        print(f"{name:18} at ten times the size: {growth}, from the same {len(first.kernels)} kernel")


if __name__ == "__main__":
    compare_threads()
    compare_sizes()
