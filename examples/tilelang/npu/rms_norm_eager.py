"""RMSNorm in the eager style. Sixteen whole rows do not fit the NPU's unified buffer."""

import os

import tilelang
import tilelang.language as T
import torch

os.environ["TILELANG_ASCEND_MODE"] = "Developer"

UB_BUDGET = 85 * 1024  # Under half of UB, because the compiler doubles buffers.
VECTOR_CORES = 48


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
@tilelang.jit(out_idx=[2], target="npuir")
def _build_rms_norm_kernel(M, N, eps, rows=16):
    tile_N = fit_tile(N, (UB_BUDGET - 128) // 12, multiple=32)
    tile_M = fit_tile(M, (UB_BUDGET - tile_N * 4) // (tile_N * 8 + 128), cores=VECTOR_CORES)

    @T.prim_func
    def main(
        X: T.Tensor((M, N), "float32"),
        W: T.Tensor((N,), "float32"),
        Y: T.Tensor((M, N), "float32"),
    ):
        with T.Kernel(T.min(T.ceildiv(M, tile_M), VECTOR_CORES), is_npu=True) as (cid, _):
            N_tile = T.alloc_shared((tile_M, 1), "float32")
            eps_tile = T.alloc_shared((tile_M, 1), "float32")

            N_value = T.cast(N, "float32")
            eps_value = T.cast(eps, "float32")
            T.vbrc(N_value, N_tile)
            T.vbrc(eps_value, eps_tile)
            for turn in T.Pipelined(T.ceildiv(T.ceildiv(M, tile_M) - cid, VECTOR_CORES), num_stages=2):
                scale = T.alloc_shared((tile_M, 1), "float32")
                x = T.alloc_shared((tile_M, tile_N), "float32")
                square = T.alloc_shared((tile_M, tile_N), "float32")
                partial = T.alloc_shared((tile_M, 1), "float32")
                w_ub = T.alloc_shared((1, tile_N), "float32")
                task = turn * VECTOR_CORES + cid
                row = task * tile_M
                rows = T.min(tile_M, M - row)
                T.clear(scale)
                for chunk in T.serial(T.ceildiv(N, tile_N)):
                    cols = T.min(tile_N, N - chunk * tile_N)
                    T.copy(X[row, chunk * tile_N], x, size=[rows, cols])
                    T.vmul(x, x, square)
                    T.reduce_sum(square, partial, dim=1, size=[tile_M, cols])
                    T.vadd(scale, partial, scale)
                T.vdiv(scale, N_tile, scale)
                T.vadd(scale, eps_tile, scale)
                T.vrsqrt(scale, scale)
                for chunk in T.serial(T.ceildiv(N, tile_N)):
                    cols = T.min(tile_N, N - chunk * tile_N)
                    if T.ceildiv(N, tile_N) > 1:
                        T.copy(X[row, chunk * tile_N], x, size=[rows, cols])
                    T.copy(W[chunk * tile_N], w_ub, size=[cols])
                    T.vmul(x, scale, x)
                    T.vmul(x, w_ub, x)
                    T.copy(x, Y[row, chunk * tile_N], size=[rows, cols])

    return main


def rms_norm_kernel(X, W, eps, rows=16):
    M, N = X.shape
    kernel = _build_rms_norm_kernel(M=M, N=N, eps=eps, rows=rows)
    return kernel(X.contiguous(), W.contiguous())


rms_norm_kernel.compile = _build_rms_norm_kernel


def run(x, w):
    return rms_norm_kernel(x, w, 1e-6)


def reference(x, w):
    return torch.nn.functional.rms_norm(x, w.shape, w, 1e-6)


def inputs():
    return [(torch.randn(m, 2048), torch.randn(2048)) for m in (64, 21)]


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
        torch.testing.assert_close(got.cpu(), reference(*args), rtol=1e-4, atol=1e-4)
    print("ok")
    run_test()
