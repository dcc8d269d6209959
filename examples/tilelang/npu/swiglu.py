"""SwiGLU on a 2-D grid. Ragged edges rely on the GPU's implicit masking."""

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
@tilelang.jit(out_idx=[-1], target="npuir")
def swiglu_kernel(M, N, block_M=128, block_N=128):
    tile_N = fit_tile(N, min(max(512, 8192 // M), UB_BUDGET // 16), multiple=32, cores=VECTOR_CORES / M)
    tile_M = fit_tile(M, UB_BUDGET // (tile_N * 16), cores=VECTOR_CORES / ((N + tile_N - 1) // tile_N))

    @T.prim_func
    def main(G: T.Tensor((M, N), "float16"), U: T.Tensor((M, N), "float16"), Y: T.Tensor((M, N), "float16")):
        with T.Kernel(T.min(T.ceildiv(M, tile_M) * T.ceildiv(N, tile_N), VECTOR_CORES), is_npu=True) as (cid, _):
            for turn in T.Pipelined(
                T.ceildiv(T.ceildiv(M, tile_M) * T.ceildiv(N, tile_N) - cid, VECTOR_CORES), num_stages=2
            ):
                staging = T.alloc_shared((tile_M, tile_N), "float16")
                work = T.alloc_shared((tile_M, tile_N), "float32")
                tmp = T.alloc_shared((tile_M, tile_N), "float32")
                u_ub = T.alloc_shared((tile_M, tile_N), "float16")
                u_f32 = T.alloc_shared((tile_M, tile_N), "float32")
                task = turn * VECTOR_CORES + cid
                row = task // T.ceildiv(N, tile_N) * tile_M
                rows = T.min(tile_M, M - row)
                col = task % T.ceildiv(N, tile_N) * tile_N
                cols = T.min(tile_N, N - col)
                # The gate is widened so that the sigmoid does not lose precision.
                T.copy(G[row, col], staging, size=[rows, cols])
                T.vcast(staging, work)
                T.vsigmoid(work, tmp)
                T.copy(U[row, col], u_ub, size=[rows, cols])
                T.vcast(u_ub, u_f32)
                T.vmul(work, tmp, work)
                T.vmul(work, u_f32, work)
                T.vcast(work, staging)
                T.copy(staging, Y[row, col], size=[rows, cols])

    return main


def run(g, u):
    return swiglu_kernel(*g.shape)(g.contiguous(), u.contiguous())


def reference(g, u):
    return (torch.nn.functional.silu(g.float()) * u.float()).half()


def inputs():
    return [(torch.randn(s).half(), torch.randn(s).half()) for s in [(256, 512), (100, 200), (1, 24)]]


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
        torch.testing.assert_close(got.cpu(), reference(*args), rtol=2e-3, atol=2e-3)
    print("ok")
    run_test()
