"""A pipelined GEMM with a transposed B and a bias and ReLU epilogue."""

import os

import tilelang
import tilelang.language as T
import torch

os.environ["TILELANG_ASCEND_MODE"] = "Developer"

UB_BUDGET = 85 * 1024  # Under half of UB, because the compiler doubles buffers.
L1_BUDGET = 256 * 1024
L0C_BUDGET = 128 * 1024
CUBE_CORES = 24


def fit_tile(length: int, room: int, multiple: int = 1, cores: float = 1) -> int:
    """The size of even tiles that cover `length`: at most `room`, and as many for each of the `cores`."""
    if multiple >= 32 and 256 <= room < length:
        multiple = max(multiple, 128)  # A transfer that starts inside a sector of the L2 cache moves whole lines.
    fewest = -(-length // (max(room // multiple, 1) * multiple))
    rounds = -(-fewest // cores)
    count = max(fewest, int(rounds * cores + 1e-6))
    return -(-length // (count * multiple)) * multiple


class ShapeChecked:
    """Wraps a kernel or its factory. npuir launches on any tensors; this refuses a wrong shape or dtype."""

    def __init__(self, wrapped):
        self.__wrapped__ = wrapped

    def __getattr__(self, name):
        return getattr(self.__getattribute__("__wrapped__"), name)

    def __get__(self, owner, kind=None):
        return ShapeChecked(self.__wrapped__.__get__(owner, kind)) if hasattr(self.__wrapped__, "__get__") else self

    def __call__(self, *args, **kwargs):
        if not hasattr(self, "param_info"):
            return ShapeChecked(self.__wrapped__(*args, **kwargs))
        params, symbols = [param for param in self.param_info if not param["is_output"]], {}
        for position, (param, arg) in enumerate(zip(params, args, strict=False)):
            if param["shape"] and torch.is_tensor(arg):
                shape = [int(size) if size.isdigit() else size for size in map(str, param["shape"])]
                for axis, (size, actual) in enumerate(zip(shape, arg.shape, strict=False)):
                    shape[axis] = symbols.setdefault(size, actual) if isinstance(size, str) else size
                if shape != list(arg.shape):
                    raise ValueError(f"argument {position} must have the shape {shape}, not {list(arg.shape)}")
                # npuir does not tell the unsigned dtypes apart, and bytes may stand for a dtype that it lacks.
                if arg.dtype != param["dtype"] and arg.dtype.itemsize > 1 and arg.dtype.is_signed:
                    raise ValueError(f"argument {position} must be of {param['dtype']}, not {arg.dtype}")
        return self.__wrapped__(*args, **kwargs)


@ShapeChecked
@tilelang.jit(out_idx=[-1], target="npuir")
def linear_kernel(M, N, K, block_M=128, block_N=128, block_K=32):
    tile_K = fit_tile(K, min(256, L1_BUDGET // 64), multiple=32)
    tile_N = fit_tile(
        N,
        min(128, (UB_BUDGET - 544) // 102, (L1_BUDGET - tile_K * 32) // (tile_K * 2), L0C_BUDGET // 64),
        multiple=16,
        cores=CUBE_CORES / M,
    )
    tile_M = fit_tile(
        M,
        min(
            256,
            (UB_BUDGET - (tile_N * 6 + 32)) // (tile_N * 6 + 32),
            (L1_BUDGET - tile_K * tile_N * 2) // (tile_K * 2),
            L0C_BUDGET // (tile_N * 4),
        ),
        multiple=16,
        cores=CUBE_CORES / ((N + tile_N - 1) // tile_N),
    )

    @T.prim_func
    def main(
        A: T.Tensor((M, K), "float16"),
        B: T.Tensor((N, K), "float16"),
        Bias: T.Tensor((N,), "float16"),
        C: T.Tensor((M, N), "float16"),
    ):
        with T.Kernel(T.ceildiv(M, tile_M) * T.ceildiv(N, tile_N), is_npu=True) as (cid, _):
            a = T.alloc_shared((tile_M, tile_K), "float16")
            b = T.alloc_shared((tile_N, tile_K), "float16")
            acc = T.alloc_fragment((tile_M, tile_N), "float32")
            acc_ub = T.alloc_shared((tile_M, tile_N), "float32")
            bias_ub = T.alloc_shared((1, tile_N), "float16")
            bias_f32 = T.alloc_shared((1, tile_N), "float32")
            peaks = T.alloc_shared((tile_M, 1), "float32")
            peaks2 = T.alloc_shared((1, 1), "float32")
            c_ub = T.alloc_shared((tile_M, tile_N), "float16")

            row = cid // T.ceildiv(N, tile_N) * tile_M
            rows = T.min(tile_M, M - row)
            col = cid % T.ceildiv(N, tile_N) * tile_N
            cols = T.min(tile_N, N - col)
            for k in T.Pipelined(T.ceildiv(K, tile_K), num_stages=2):
                depth = T.min(tile_K, K - k * tile_K)
                T.copy(A[row, k * tile_K], a, size=[rows, depth])
                T.copy(B[col, k * tile_K], b, size=[cols, depth])
                T.gemm(a, b, acc, initC=k == 0, size=[rows, depth, cols], b_transpose=True)
            T.copy(acc, acc_ub)
            T.copy(Bias[col], bias_ub, size=[cols])
            T.vcast(bias_ub, bias_f32)
            T.vadd(acc_ub, bias_f32, acc_ub)
            minus_inf = -T.infinity("float32")
            T.reduce_max(acc_ub, peaks, dim=1, size=[rows, cols])
            T.reduce_max(peaks, peaks2, dim=0, size=[rows, 1])
            peak = peaks2[0, 0]
            has_nan = T.Select(peak >= minus_inf, 0, 1)
            if has_nan == 1:
                for i in T.serial(rows):
                    for j in T.serial(cols):
                        acc_ub[i, j] = T.Select(acc_ub[i, j] >= minus_inf, acc_ub[i, j], minus_inf)
            T.vrelu(acc_ub, acc_ub)
            T.vcast(acc_ub, c_ub)
            T.copy(c_ub, C[row, col], size=[rows, cols])

    return main


def run(a, b, bias):
    return linear_kernel(a.shape[0], b.shape[0], a.shape[1])(a.contiguous(), b.contiguous(), bias.contiguous())


def reference(a, b, bias):
    return torch.relu(a.float() @ b.float().T + bias.float()).half()


def inputs():
    shapes = [(256, 256, 128), (200, 144, 80)]
    return [(torch.randn(m, k).half(), torch.randn(n, k).half(), torch.randn(n).half()) for m, n, k in shapes]


def run_test():
    """Compare the port with `reference`, and exit with 1 if they differ."""
    tolerances = {torch.float32: 1e-3, torch.float16: 4e-3, torch.bfloat16: 3e-2}
    results = []
    torch.manual_seed(0)
    for args in inputs():
        got = run(*(arg.to("npu") if torch.is_tensor(arg) else arg for arg in args))
        results.append((got, reference(*args)))
    worst, passed = 0.0, bool(results)
    for got, expected in results:
        pairs = zip(got, expected, strict=True) if isinstance(got, (list, tuple)) else [(got, expected)]
        for ours, theirs in pairs:
            tolerance = tolerances.get(ours.dtype, 0.0)
            ours, theirs = ours.cpu().double(), theirs.cpu().double()
            passed &= torch.allclose(ours, theirs, tolerance, tolerance, equal_nan=True)
            if ours.numel():
                worst = max(worst, (ours - theirs).nan_to_num(0.0).abs().max().item())
    print(f"Max difference: {worst}")
    print("✅ Validation Passed!" if passed else "❌ Validation Failed.")
    if not passed:
        raise SystemExit(1)


if __name__ == "__main__":
    torch.manual_seed(0)
    for args in inputs():
        got = run(*(a.to("npu") for a in args))
        torch.testing.assert_close(got.cpu(), reference(*args), rtol=2e-2, atol=2e-2)
    print("ok")
    run_test()
