"""Compiled and hand-written matmuls beside torch's float32 matmul on the CPU."""

import runpy
from pathlib import Path

import torch
from timing import finished, medians

import inductor_npu_ext  # noqa: F401

EXAMPLE = Path(__file__).resolve().parent.parent / "examples" / "pypto" / "matmul.py"
CUBE_CORES = 32
SIZES = [(1, 768, 3072), (8, 768, 3072), (16, 768, 3072), (128, 768, 3072), (512, 768, 3072), (2048, 2048, 2048)]
KINDS = "float32", "transposed", "int8", "PyPTO fp16"


def measure(m: int, k: int, n: int, hand_written) -> None:
    """Print our speed for each kind. `transposed` has its right factor as `nn.Linear` has, and so has its peer."""
    torch.compiler.reset()
    # Small whole numbers are exact in every dtype, and so are their sums.
    a, b = torch.randint(-8, 8, (m, k)).float(), torch.randint(-8, 8, (k, n)).float()
    turned, out = b.T.contiguous().T, torch.empty(m, n, device="npu")
    product, integer_product = (
        torch.compile(f, dynamic=False) for f in (lambda x, y: x @ y, lambda x, y: torch._int_mm(x, y))
    )

    def launch(x: torch.Tensor, y: torch.Tensor) -> torch.Tensor:
        hand_written[None, CUBE_CORES](x, y, out)
        return out

    cases = [
        (product, b, torch.float),
        (product, turned, torch.float),
        (integer_product, b, torch.int8),
        (launch, b, torch.half),
    ]
    cells = []
    for function, right, dtype in cases:
        factors = a.to("npu", dtype), right.to("npu", dtype)
        torch.testing.assert_close(function(*factors).cpu().float(), a @ b, rtol=0, atol=0)
        ours, theirs = medians([finished(function, *factors), lambda right=right: a @ right], 9 if m >= 512 else 51)
        cells.append(f"{theirs / ours:5.2f} ({2e-9 * m * k * n / ours:4.0f})")
    print(f"{f'{m} x {k} x {n}':20}", *cells, flush=True)


def main() -> None:
    hand_written = runpy.run_path(str(EXAMPLE))["matmul_kernel"]
    print(f"{'speed (our GFLOP/s)':20}", *(f"{kind:>12}" for kind in KINDS))
    for sizes in SIZES:
        measure(*sizes, hand_written)


if __name__ == "__main__":
    main()
