"""Column sums by atomic add. Rows past the edge are read as zeros on the GPU."""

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
@tilelang.jit(target="npuir")
def column_sum_kernel(M, N, block_M=64, block_N=64):
    tile_N = fit_tile(
        N,
        min(max(512, 8192 // block_M), UB_BUDGET // (block_M * 4 + 4)),
        multiple=32,
        cores=VECTOR_CORES / ((M + block_M - 1) // block_M),
    )
    assert tile_N * block_M * 4 + tile_N * 4 < 96 * 1024, "the tiles do not fit UB: make block_M smaller"

    @T.prim_func
    def main(X: T.Tensor((M, N), "float32"), S: T.Tensor((N,), "float32")):
        with T.Kernel(T.min(T.ceildiv(M, block_M) * T.ceildiv(N, tile_N), VECTOR_CORES), is_npu=True) as (cid, _):
            for turn in T.Pipelined(
                T.ceildiv(T.ceildiv(M, block_M) * T.ceildiv(N, tile_N) - cid, VECTOR_CORES), num_stages=2
            ):
                x = T.alloc_shared((block_M, tile_N), "float32")
                s = T.alloc_shared((1, tile_N), "float32")
                task = turn * VECTOR_CORES + cid
                bx = task // T.ceildiv(N, tile_N)
                col = task % T.ceildiv(N, tile_N) * tile_N
                cols = T.min(tile_N, N - col)
                rows = T.min(block_M, M - bx * block_M)
                if rows < block_M:
                    T.clear(x)
                    T.copy(X[bx * block_M, col], x, size=[rows, cols])
                else:
                    T.copy(X[bx * block_M, col], x, size=[block_M, cols])
                T.reduce_sum(x, s, dim=0)
                T.atomic_add(S[col], s, size=[cols])

    return main


def run(x):
    s = torch.zeros(x.shape[1], device=x.device)
    column_sum_kernel(*x.shape)(x.contiguous(), s)
    return s


def reference(x):
    return x.sum(0)


def inputs():
    return [(torch.randn(512, 256),), (torch.randn(130, 72) + 1,)]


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
        torch.testing.assert_close(got.cpu(), reference(*args), rtol=1e-3, atol=1e-3)
    print("ok")
    run_test()
