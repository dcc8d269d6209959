"""The kernels of examples/triton-ascend beside eager torch on the CPU, and beside Triton's own interpreter.

`triton_kernels.py PYTHON` takes the interpreter from that Python, which needs torch and the GPU's Triton.
The interpreter of Triton 3.6 needs a NumPy before 2.4.
"""

import json
import os
import runpy
import subprocess
import sys
import time
from pathlib import Path

import torch
import torch.nn.functional as F
from timing import finished, medians

EXAMPLES = Path(__file__).resolve().parent.parent / "examples" / "triton-ascend"


def with_gradient(function):
    def both_ways(x, weight, bias, dy):
        inputs = [tensor.detach().requires_grad_() for tensor in (x, weight, bias)]
        return torch.autograd.grad(function(*inputs), inputs, dy)[0]

    return both_ways


def cases():
    """For each: its label, the example's function, the same in torch, and its inputs."""
    torch.manual_seed(0)
    add, softmax, layer_norm, matmul, attention = (
        runpy.run_path(str(EXAMPLES / f"{name}.py"))[name]
        for name in ("add", "softmax", "layer_norm", "matmul", "attention")
    )
    yield "add, fp32, 16M", add, torch.add, torch.randn(2, 1 << 24)
    yield "softmax, fp32, 4096 x 1000", softmax, lambda x: x.softmax(1), [torch.randn(4096, 1000)]
    yield (
        "layer norm and gradient, fp32, 4096 x 1024",
        with_gradient(layer_norm),
        with_gradient(lambda x, weight, bias: F.layer_norm(x, weight.shape, weight, bias)),
        [torch.randn(shape) for shape in ((4096, 1024), 1024, 1024, (4096, 1024))],
    )
    yield "matmul, fp32, 1024 x 1024 x 1024", matmul, torch.matmul, torch.randn(2, 1024, 1024)
    yield (
        "causal attention, fp32, 8 x 1024 x 64",
        attention,
        lambda q, k, v: F.scaled_dot_product_attention(q, k, v, is_causal=True),
        torch.randn(3, 1, 8, 1024, 64),
    )


def interpret() -> None:
    import triton

    # The interpreter has no driver that could time configurations, so it gets the one that the simulator takes.
    autotune = triton.autotune
    triton.autotune = lambda configs, key: autotune(configs[:1], key)
    seconds = {}
    for label, kernel, _, inputs in cases():
        start = time.perf_counter()
        kernel(*inputs)
        seconds[label] = time.perf_counter() - start
    print(json.dumps(seconds))


def interpreted_by(python: str) -> dict[str, float]:
    """The seconds of each case. The stand-ins of `npu run` stay out of that process."""
    variables = {name: value for name, value in os.environ.items() if not name.startswith(("NPU_", "PYTHONPATH"))}
    variables["TRITON_INTERPRET"] = "1"
    return json.loads(subprocess.check_output([python, __file__], env=variables))


def main() -> None:
    interpreted = interpreted_by(sys.argv[1]) if sys.argv[1:] else {}
    print(f"{'kernel':44} {'simulator ms':>12} {'eager ms':>9} {'speed':>6} {'against the interpreter':>24}")
    for label, kernel, peer, inputs in cases():
        on_npu = [tensor.npu() for tensor in inputs]
        torch.testing.assert_close(kernel(*on_npu).cpu(), peer(*inputs), atol=1e-3, rtol=1e-3)
        ours, theirs = medians([finished(kernel, *on_npu), lambda: peer(*inputs)], 15)  # noqa: B023
        ratio = f"{interpreted[label] / ours:.0f}" if interpreted else "not run"
        print(f"{label:44} {ours * 1e3:12.2f} {theirs * 1e3:9.2f} {theirs / ours:6.2f} {ratio:>24}", flush=True)


if __name__ == "__main__":
    interpret() if os.environ.get("TRITON_INTERPRET") else main()
