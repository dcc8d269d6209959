"""Row softmax in column blocks. Its running maximum starts at minus infinity, not zero."""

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
@tilelang.jit(out_idx=[1], target="npuir")
def softmax_kernel(M, N, block_M=16, block_N=128):
    tile_N = fit_tile(N, (UB_BUDGET - 128) // 8, multiple=32)
    tile_M = fit_tile(M, UB_BUDGET // (tile_N * 8 + 128), cores=VECTOR_CORES)

    @T.prim_func
    def main(X: T.Tensor((M, N), "float32"), Y: T.Tensor((M, N), "float32")):
        with T.Kernel(T.min(T.ceildiv(M, tile_M), VECTOR_CORES), is_npu=True) as (cid, _):
            for turn in T.Pipelined(T.ceildiv(T.ceildiv(M, tile_M) - cid, VECTOR_CORES), num_stages=2):
                peak = T.alloc_shared((tile_M, 1), "float32")
                x = T.alloc_shared((tile_M, tile_N), "float32")
                total = T.alloc_shared((tile_M, 1), "float32")
                x2 = T.alloc_shared((tile_M, tile_N), "float32")
                partial = T.alloc_shared((tile_M, 1), "float32")
                partial2 = T.alloc_shared((tile_M, 1), "float32")
                task = turn * VECTOR_CORES + cid
                row = task * tile_M
                rows = T.min(tile_M, M - row)
                minus_inf = -T.infinity("float32")
                T.vbrc(minus_inf, peak)
                for chunk in T.serial(T.ceildiv(N, tile_N)):
                    cols = T.min(tile_N, N - chunk * tile_N)
                    T.copy(X[row, chunk * tile_N], x, size=[rows, cols])
                    T.reduce_max(x, partial, dim=1, size=[tile_M, cols])
                    T.vmax(peak, partial, peak)
                T.clear(total)
                for chunk in T.serial(T.ceildiv(N, tile_N)):
                    cols = T.min(tile_N, N - chunk * tile_N)
                    if T.ceildiv(N, tile_N) > 1:
                        T.copy(X[row, chunk * tile_N], x, size=[rows, cols])
                    T.vsub(x, peak, x2)
                    T.vexp(x2, x2)
                    T.reduce_sum(x2, partial2, dim=1, size=[tile_M, cols])
                    T.vadd(total, partial2, total)
                for chunk in T.serial(T.ceildiv(N, tile_N)):
                    cols = T.min(tile_N, N - chunk * tile_N)
                    if T.ceildiv(N, tile_N) > 1:
                        T.copy(X[row, chunk * tile_N], x, size=[rows, cols])
                    T.vsub(x, peak, x)
                    T.vexp(x, x)
                    T.vdiv(x, total, x)
                    T.copy(x, Y[row, chunk * tile_N], size=[rows, cols])

    return main


def run(x):
    return softmax_kernel(*x.shape)(x.contiguous())


def reference(x):
    return x.softmax(-1)


def inputs():
    return [(torch.randn(64, 1024),), (torch.randn(37, 300) - 200,)]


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
        torch.testing.assert_close(got.cpu(), reference(*args), rtol=1e-5, atol=1e-5)
    print("ok")
    run_test()
