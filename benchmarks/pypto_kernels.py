"""The hand-written kernels of examples/pypto beside eager torch on the CPU."""

import runpy
import types
from pathlib import Path

import torch
from timing import finished, medians

EXAMPLES = Path(__file__).resolve().parent.parent / "examples" / "pypto"
VECTOR_CORES = 64


def compare(label, kernel, blocks, inputs, peer, dtype) -> None:
    expected = peer()
    out = torch.empty(expected.shape, dtype=dtype, device="npu")
    call = finished(kernel[None, blocks], *(tensor.npu() for tensor in inputs), out)
    call()
    torch.testing.assert_close(out.cpu(), expected)
    ours, theirs = medians([call, peer], 15)
    print(f"{label:34} {ours * 1e3:12.2f} {theirs * 1e3:9.2f} {theirs / ours:6.2f}", flush=True)


def main() -> None:
    add, softmax = (
        types.SimpleNamespace(**runpy.run_path(str(EXAMPLES / f"{name}.py"))) for name in ("add", "softmax")
    )
    print(f"{'kernel':34} {'simulator ms':>12} {'eager ms':>9} {'speed':>6}")
    x, y = torch.randn(2, 4096, 4096).half()
    compare("add, fp16, 4096 x 4096", add.add_kernel, VECTOR_CORES, (x, y), lambda: x + y, torch.half)
    s = torch.randn(4096, 1024)
    compare("softmax, fp32, 4096 x 1024", softmax.softmax_kernel, VECTOR_CORES, (s,), lambda: s.softmax(1), torch.float)


if __name__ == "__main__":
    main()
