"""The profiler's cycle model against timings on real chips that pto-isa publishes, on kernels with like tiling.

The one free figure, a launch's fixed cost, is fitted on each kernel's smallest size.
"""

import argparse

import torch

from npu_core import ir, pipeline
from npu_core.chips import find_chip
from npu_debug.profile import profile

# Results of 128 x 256 at a time. L1 holds four steps of the depth, and everything is double-buffered.
GEMM = """
@logical(version=1)
def gemm(a: pointer({factor}), b: pointer({factor}), c: pointer({result}), n: i64):
    A = tensor(a, {factor}, [n, n], [n, 1])
    B = tensor(b, {factor}, [n, n], [n, 1])
    C = tensor(c, {result}, [n, n], [n, 1])
    a_panel = buffer(l1, {factor}, [128, {panel}])
    b_panel = buffer(l1, {factor}, [256, {panel}])
    left = buffer(l0a, {factor}, [128, {step}])
    right = buffer(l0b, {factor}, [{step}, 256])
    sums = buffer(l0c, f32, [128, 256])
    with host:
        block_dim = {cores}
    with cube:
        for tile in range(block_idx, n // 128 * (n // 256), block_num):
            row = tile // (n // 256) * 128
            col = tile % (n // 256) * 256
            for start in range(0, n, {panel}, stages=2):
                load(a_panel, A[row, start].window(128, {panel}))
                load(b_panel, B[col, start].window(256, {panel}))
                for k in range(0, {panel}, {step}, stages=2):
                    move(left, a_panel[0, k].window(128, {step}))
                    move(right, b_panel[0, k].window(({step}, 1, 1), (256, 0, 1)))
                    if start + k == 0:
                        {matmul}(sums, left, right)
                    else:
                        {matmul}(sums, left, right, sums)
            drain(C[row, col].window(128, 256), sums)
"""

# A block takes 128 queries, and 256 keys at a time. The cube core runs two such steps ahead of its vector cores,
# and they hand each other scores, weights and products through rings in GM.
ATTENTION = """
@logical(version=1)
def attention(q: pointer(f16), k: pointer(f16), v: pointer(f16), out: pointer(f32), n: i64):
    Q = tensor(q, f16, [n, 128], [128, 1])
    K = tensor(k, f16, [n, 128], [128, 1])
    V = tensor(v, f16, [n, 128], [128, 1])
    Out = tensor(out, f32, [n, 128], [128, 1])
    with host:
        scores = workspace(f32, n * 4 * 256 * 4)
        weights = workspace(f16, n * 4 * 256 * 2)
        products = workspace(f32, n * 4 * 128 * 4)
        block_dim = n // 128
    S = tensor(scores, f32, [4, n, 256], [n * 256, 256, 1])
    P = tensor(weights, f16, [4, n, 256], [n * 256, 256, 1])
    O = tensor(products, f32, [4, n, 128], [n * 128, 128, 1])
    queries = buffer(l1, f16, [128, 128])
    keys = buffer(l1, f16, [128, 128])
    values = buffer(l1, f16, [128, 128])
    chosen = buffer(l1, f16, [128, 128])
    left = buffer(l0a, f16, [128, 128])
    right = buffer(l0b, f16, [128, 128])
    weighted = buffer(l0a, f16, [128, 128])
    taken = buffer(l0b, f16, [128, 128])
    sums = buffer(l0c, f32, [128, 128])
    mixed = buffer(l0c, f32, [128, 128])
    part = buffer(ub, f32, [16, 256])
    greatest = buffer(ub, f32, [64])
    before = buffer(ub, f32, [16])
    added = buffer(ub, f32, [16])
    total = buffer(ub, f32, [64])
    decay = buffer(ub, f32, [256])
    result = buffer(ub, f32, [64, 128])
    first = block_idx * 128
    with cube:
        load(queries, Q[first, 0].window(128, 128))
        for t in range(0, n // 256 + 2):
            if t < n // 256:
                for h in range(0, 256, 128, stages=2):
                    load(keys, K[t * 256 + h, 0].window(128, 128))
                    move(left, queries)
                    move(right, keys[0, 0].window((128, 1, 1), (128, 0, 1)))
                    matmul(sums, left, right)
                    drain(S[t % 4, first, h].window(128, 128), sums)
                set_cross_core(0, pipe='FIX')
            if t >= 2:
                wait_cross_core(1, pipe='MTE2')
                for g in range(0, 256, 128, stages=2):
                    load(values, V[(t - 2) * 256 + g, 0].window(128, 128))
                    load(chosen, P[(t - 2) % 4, first, g].window(128, 128))
                    move(weighted, chosen)
                    move(taken, values)
                    if g == 0:
                        matmul(mixed, weighted, taken)
                    else:
                        matmul(mixed, weighted, taken, mixed)
                drain(O[(t - 2) % 4, first, 0].window(128, 128), mixed)
                set_cross_core(2, pipe='FIX')
    with vector:
        mine = first + subblock_idx * 64
        for r in parallel((64, 64)):
            greatest[r] = -1e30
            total[r] = 0.0
        for r, c in parallel((64, 64), (128, 128)):
            result[r, c] = 0.0
        for u in range(0, n // 256 + 2):
            if u < n // 256:
                wait_cross_core(0, pipe='MTE2')
                for band in range(0, 64, 16, stages=2):
                    load(part, S[u % 4, mine + band, 0].window(16, 256))
                    for r in parallel((16, 16)):
                        before[r] = greatest[band + r]
                    for r, c in parallel((16, 16), (256, 256)):
                        greatest[band + r] = accumulate.max(part[r, c])
                    for r, c in parallel((16, 16), (256, 256)):
                        weight: f32 = exp((part[r, c] - greatest[band + r]) * 0.08838834764)
                        P[u % 4, mine + band + r, c] = cast(weight, f16)
                        added[r] = reduce.sum(weight)
                    for r in parallel((16, 16)):
                        kept: f32 = exp((before[r] - greatest[band + r]) * 0.08838834764)
                        decay[u % 4 * 64 + band + r] = kept
                        total[band + r] = total[band + r] * kept + added[r]
                set_cross_core(1, pipe='MTE3')
            if u >= 2:
                wait_cross_core(2, pipe='MTE2')
                for rows in range(0, 64, 32):
                    for r, c in parallel((32, 32), (128, 128)):
                        faded: f32 = result[rows + r, c] * decay[(u - 2) % 4 * 64 + rows + r]
                        result[rows + r, c] = faded + O[(u - 2) % 4, mine + rows + r, c]
        for r, c in parallel((64, 64), (128, 128)):
            Out[mine + r, c] = result[r, c] / total[r]
"""


def gemm_case(factor: torch.dtype, result: torch.dtype):
    def make(n: int):
        a, b = torch.randint(-2, 3, (2, n, n), dtype=torch.int8).to(factor)
        return (a, b, torch.empty(n, n, dtype=result)), (a[:8].float() @ b.float().T).to(result)

    return make


def attention_case(n: int):
    q, k, v = torch.randn(3, n, 128).half()
    return (q, k, v, torch.empty(n, 128)), (q[:8].float() @ k.float().T / 128**0.5).softmax(1) @ v.float()


CASES = {
    "gemm": (
        "910_93",
        GEMM.format(factor="f16", result="f32", step=64, panel=256, cores=24, matmul="matmul"),
        gemm_case(torch.half, torch.float),
        {1536: 38.8, 3072: 206.7, 6144: 1506, 7680: 3168},
    ),
    "fp8_gemm": (
        "950",
        GEMM.format(factor="f8e5m2", result="bf16", step=128, panel=512, cores=32, matmul="matmul_coded"),
        gemm_case(torch.float8_e5m2, torch.bfloat16),
        {2048: 38.3, 4096: 187.9, 6144: 602, 8192: 1475},
    ),
    "attention": (
        "910B2",
        ATTENTION,
        attention_case,
        {1024: 21.0, 2048: 32.5, 4096: 88.9, 8192: 292.6, 16384: 909, 32768: 3263},
    ),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kernels", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument("--sizes", type=int, default=None, help="how many of each kernel's sizes to take")
    options = parser.parse_args()
    print(f"{'kernel':10} {'size':>6} {'published us':>12} {'modelled us':>11} {'error':>6}  bottleneck")
    for name in options.kernels:
        chip, text, make, published = CASES[name]
        artifact = pipeline.build(ir.parse(text), pipeline.Options(find_chip(chip), "sim", "step")).artifact
        fixed = None
        for size, measured in list(published.items())[: options.sizes]:
            tensors, first_rows = make(size)
            found = profile(artifact, (*tensors, size))
            torch.testing.assert_close(tensors[-1][:8], first_rows, rtol=0, atol=1e-3)
            modelled = found.microseconds(found.modelled_cycles)
            note = ""
            if fixed is None:
                fixed = measured - modelled
                note = f"; fits a fixed cost of {fixed:.1f} us"
            times = f"{measured:12.1f} {modelled + fixed:11.1f} {(modelled + fixed) / measured - 1:+6.0%}"
            print(f"{name:10} {size:6} {times}  {found.modelled_bottleneck}{note}", flush=True)


if __name__ == "__main__":
    main()
