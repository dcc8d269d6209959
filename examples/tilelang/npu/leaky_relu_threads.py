"""Leaky ReLU with one element a thread and a dynamic length."""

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
def leaky_relu_kernel(slope, threads=256):
    n = T.symbolic("n")

    tile_n = fit_tile(4096, (UB_BUDGET - 32) // 13, multiple=256)

    @T.prim_func
    def main(X: T.Tensor((n,), "float32"), Y: T.Tensor((n,), "float32")):
        with T.Kernel(VECTOR_CORES, is_npu=True) as (cid, _):
            zeros = T.alloc_shared((tile_n,), "float32")
            slope_tile = T.alloc_shared((1,), "float32")

            slope_value = T.cast(slope, "float32")
            T.clear(zeros)
            T.vbrc(slope_value, slope_tile)
            for turn in T.Pipelined(T.ceildiv(T.ceildiv(n, tile_n) - cid, VECTOR_CORES), num_stages=2):
                staging = T.alloc_shared((tile_n,), "float32")
                mask = T.alloc_shared((tile_n,), "bool")
                tmp = T.alloc_shared((tile_n,), "float32")
                task = turn * VECTOR_CORES + cid
                start = task * tile_n
                count = T.min(tile_n, n - start)
                T.copy(X[start], staging, size=[count])
                T.vcmp(staging, zeros, mask, "gt")
                T.vmul(staging, slope_tile, tmp)
                T.vselect(mask, staging, tmp, staging)
                T.copy(staging, Y[start], size=[count])

    return main


def run(x):
    y = torch.empty_like(x)
    leaky_relu_kernel(0.01)(x.contiguous(), y)
    return y


def reference(x):
    return torch.nn.functional.leaky_relu(x, 0.01)


def inputs():
    return [(torch.randn(n),) for n in (4096, 1000, 3)]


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
        torch.testing.assert_close(got.cpu(), reference(*args), rtol=1e-6, atol=1e-6)
    print("ok")
    run_test()
