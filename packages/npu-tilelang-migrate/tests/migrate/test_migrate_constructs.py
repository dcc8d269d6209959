"""What real projects write beyond tiles: strides, views, layouts, early returns, single threads and warps."""

import functools
import textwrap
from dataclasses import replace

import pytest
import torch

from npu_core.targets.npuir import verdict

KERNEL = """\
import tilelang
import tilelang.language as T


@tilelang.jit
def kernel(rows=4, cols=64):
    pitch = T.dynamic("pitch")

    @T.prim_func
    def main(X: {x}, Y: {y}):
        with T.Kernel(rows, threads={threads}) as r:
            tx = T.get_thread_binding()
{body}

    return main
"""
DENSE = "T.Tensor[(rows, cols), T.float32]"
STRIDED = "T.StridedTensor[(rows, cols), (pitch, 1), T.float32]"
X = torch.randn(4, 64, generator=torch.Generator().manual_seed(0))
WARPS, LANE = X.view(4, 2, 32), torch.arange(32)


def text_of(body, x=DENSE, y=DENSE, threads=64):
    return KERNEL.format(x=x, y=y, threads=threads, body=textwrap.indent(textwrap.dedent(body).strip(), " " * 12))


def slow(*values):
    return pytest.param(*values, marks=pytest.mark.slow)


def only(mask, value):
    return torch.where(mask, value, 0.0)


def decayed(row):
    return sum(value * 0.5**age for age, value in enumerate(row.flip(0)))


RIGHT = {
    "threads and blocks that return early": (
        """
        if r == 2:
            T.thread_return()
        Y[r, tx] = 1
        if X[r, tx] < 0:
            T.thread_return()
        Y[r, tx] = X[r, tx]
        """,
        only(torch.arange(4)[:, None] != 2, torch.where(X < 0, 1, X)),
    ),
    "votes of the threads that have not returned": slow(
        """
        if tx % 32 >= 20:
            T.thread_return()
        peers = T.match_any_sync(T.if_then_else(X[r, tx] > 0, 1, 0))
        Y[r, tx] = T.popcount(peers) + 100 * T.any_sync(X[r, tx] > 2)
        """,
        only(
            LANE < 20,
            ((WARPS[..., None] > 0) == (WARPS[..., None, :20] > 0)).sum(3) + 100 * (WARPS[..., :20] > 2).any(2, True),
        ).view(4, 64),
    ),
    "a barrier of the grid, with a value that a block keeps across it": (
        """
        own = T.alloc_var("float32")
        own = X[r, tx] * 2
        if tx >= 32:
            Y[r, tx] = own
        T.sync_grid()
        if tx < 32:
            Y[r, tx] = own + Y[rows - 1 - r, tx + 32]
        """,
        torch.cat([X[:, :32] + X.flip(0)[:, 32:], X[:, 32:]], 1) * 2,
    ),
    "one thread's serial work": slow(
        """
        state = T.alloc_var("float32")
        if tx >= 32:
            if tx - 32 == 3:
                for c in T.serial(cols):
                    state = state * 0.5 + X[r, c]
                Y[r, 0] = state
        """,
        only(torch.arange(64) == 0, torch.stack([decayed(row) for row in X])[:, None]),
    ),
    "warps with tasks of their own": slow(
        """
        half = T.alloc_shared((32,), "float32")
        if tx < 32:
            T.copy(X[r, 0], half)
        T.sync_threads()
        if tx >= 32:
            for c in T.Parallel(32):
                Y[r, 32 + c] = half[c] * 2
        if tx >= 64:
            T.copy(half, Y[r, 0])
        """,
        torch.cat([torch.zeros(4, 32), X[:, :32] * 2], 1),
    ),
    "a flag that any thread may set": slow(
        "if X[r, tx] > 2.3:\n    Y[r, 1] = 5",
        only((torch.arange(64) == 1) & (X > 2.3).any(1, keepdim=True), 5.0),
    ),
    "shuffles": slow(
        """
        v = X[r, tx]
        T.sync_warp()
        Y[r, tx] = T.shfl_xor(v, 20 >> r) + 2 * T.shfl_down(v, 3, width=8) + 4 * T.shfl_up(v, 2) + 8 * T.shfl_sync(v, r)
        """,
        (
            torch.stack([WARPS[r][:, LANE ^ (20 >> r)] for r in range(4)])
            + 2 * WARPS[..., torch.where(LANE % 8 < 5, LANE + 3, LANE)]
            + 4 * WARPS[..., torch.where(LANE >= 2, LANE - 2, LANE)]
            + 8 * WARPS[torch.arange(4), :, torch.arange(4)][..., None]
        ).view(4, 64),
    ),
    "reductions of warps, in a branch too": slow(
        """
        top = T.warp_reduce_max(X[r, tx])
        if T.get_warp_idx() == 1:
            total = T.warp_reduce_sum(X[r, tx] - top)
            Y[r, tx] = total
        """,
        only(torch.arange(64) >= 32, (WARPS - WARPS.amax(2, keepdim=True))[:, 1].sum(1, keepdim=True)),
    ),
    "a butterfly of shuffles": slow(
        """
        total = T.alloc_var("float32")
        total = X[r, tx]
        for step in T.unroll(4):
            total += T.shfl_xor(total, 8 >> step)
        Y[r, tx] = total
        """,
        X.view(4, 4, 16).sum(2).repeat_interleave(16, 1),
    ),
    "views, which have edges of their own": slow(
        """
        flat, pairs = T.reshape(Y, (rows * cols,)), T.view(X, (rows * 2, cols // 2))
        flat[r * cols + tx] = pairs[r, tx]
        """,
        torch.cat([X.view(8, 32)[:4], torch.zeros(4, 32)], 1),
    ),
    "a safe value": slow(
        """
        T.annotate_safe_value({X: -7.0})
        row = T.alloc_fragment((cols,), "float32")
        T.copy(X[r, 10], row)
        T.copy(row, Y[r, 0])
        """,
        torch.cat([X[:, 10:], torch.full((4, 10), -7.0)], 1),
    ),
    "layouts of tensors": slow(
        """
        T.annotate_layout({X: T.Layout(X.shape, lambda i, j: [j // 8, i, j % 8]), Y: lambda i, j: [j, 3 - i]})
        T.copy(X[r, :], Y[r, :])
        """,
        X.view(8, 4, 8).transpose(0, 1).reshape(4, 64).flip(0).T.reshape(4, 64),
    ),
    "atomics that npuir lacks, on a tensor": slow(
        """
        if tx < 40:
            T.atomic_max(Y[0, tx % 2], X[r, tx])
        T.atomic_min(Y[1, :], X[r, :])
        """,
        torch.stack(
            [
                torch.nn.functional.pad(X[:, :40].reshape(-1, 2).amax(0), (0, 62)),
                X.amin(0).clamp(max=0),
                *torch.zeros(2, 64),
            ]
        ),
    ),
    "an atomic that hands out places": slow(
        """
        used = T.alloc_shared((1,), "int32")
        T.clear(used)
        if X[r, tx] > 0:
            place = T.atomic_add(used[0], 1, return_prev=True)
            Y[r, place] = X[r, tx]
        """,
        X.gather(1, (X <= 0).int().argsort(dim=1, stable=True)).clamp(min=0),
    ),
    "break and continue": slow(
        """
        for k in T.serial(4):
            if X[k, tx] < -1:
                break
            if k == r:
                continue
            Y[r, tx] += X[k, tx]
        """,
        (1 - torch.eye(4)) @ (X * (X >= -1).cumprod(0)),
    ),
    "a loop whose count each thread reads": slow(
        """
        count = T.cast(X[r, tx] * 3, "int32")
        if tx != 5:
            for k in T.serial(count):
                Y[r, tx] = Y[r, tx] * 2 + 1
        """,
        only(torch.arange(64) != 5, 2.0 ** (X * 3).int().clamp(min=0) - 1),
    ),
    "a store by the thread that the data picks": slow(
        "if X[r, tx] == T.warp_reduce_max(X[r, tx]) and tx < 32:\n    Y[r, 0] = tx",
        only(torch.arange(64) == 0, X[:, :32].argmax(1, keepdim=True).float()),
    ),
    "a test that guards the element after it": slow(
        """
        seen = T.alloc_shared((4,), "float32")
        T.copy(X[r, 0], seen)
        for k in T.serial(4):
            if k != 0 and seen[k - 1] < X[r, tx]:
                Y[r, tx] += 1
            else:
                Y[r, tx] *= 2
            if k != 0 and seen[k - 1] > 9:
                Y[r, tx] = 0
        """,
        functools.reduce(lambda y, k: torch.where(X[:, k, None] < X, y + 1, y * 2), range(3), torch.zeros(4, 64)),
    ),
    "float16 arithmetic that is widened": slow(
        "Y[r, tx] = T.float32(T.float16(X[r, tx]) * T.float16(0.3))",
        (X.half() * torch.tensor(0.3).half()).float(),
    ),
    "named float16 values that are widened": (
        """
        x = T.float16(X[r, tx])
        leaky = T.if_then_else(x > 0, x, x * T.float16(0.3))
        Y[r, tx] = T.float32(leaky) + T.float32(leaky * x)
        """,
        (LEAKY := torch.where(X > 0, X.half(), X.half() * torch.tensor(0.3).half())).float() + (LEAKY * X.half()),
    ),
    "a root of a factory's argument": slow("Y[r, tx] = X[r, tx] / T.sqrt(float(cols))", X / 8),
    "bit operations on an index": slow("Y[r, tx] = X[r ^ 2, tx] + X[4 + ~r, tx]", X[[2, 3, 0, 1]] + X.flip(0)),
    "a tensor over another's data": slow(
        'Y[r, tx] = T.Tensor((rows * cols,), "float32", X.data)[r * cols + tx]', X.clone()
    ),
    "a shuffle by its name in TVM": slow(
        "Y[r, tx] = T.tvm_warp_shuffle_up(T.uint32(0xFFFFFFFF), X[r, tx], 3, 32, 32)",
        WARPS[:, :, torch.where(LANE >= 3, LANE - 3, LANE)].view(4, 64),
    ),
    "TVM's reduction across threads": slow(
        """
        top = T.alloc_local((1,), "float32")
        with T.attr(T.comm_reducer(lambda x, y: T.max(x, y), [T.float32(-9)]), "reduce_scope", 0):
            T.evaluate(T.tvm_thread_allreduce(T.uint32(1), X[r, tx], tx < 40, top[0], tx, dtype="handle"))
        Y[r, tx] = top[0]
        """,
        X[:, :40].amax(1, True).expand(4, 64),
    ),
    "a scalar atomic into a whole buffer": slow("T.atomic_add(Y, X[r, 0])", X[:, 0].sum().expand(4, 64)),
}


@pytest.mark.parametrize(("body", "expected"), RIGHT.values(), ids=RIGHT)
def test_the_port_gives_the_gpus_result(port, load, body, expected):
    made = port(text_of(body))
    assert made.kernels[0].refusal is None
    load(made.text).kernel()(X.npu(), y := torch.zeros(4, 64).npu())
    torch.testing.assert_close(y.cpu(), expected)


VARIABLE_DTYPE = """\
import tilelang
import tilelang.language as T
from tvm import tirx


@tilelang.jit(out_idx=[1, 2])
def kernel(half):
    @T.prim_func
    def main(X: T.Tensor((256,), half), squares: T.Tensor((256,), "float32"), bits: T.Tensor((256,), "int16")):
        with T.Kernel(1):
            for i in T.Parallel(256):
                squares[i] = T.float32(X[i] * X[i])
                bits[i] = tirx.reinterpret("int16", X[i]) >> tirx.const(1, "int16")

    return main
"""


@pytest.mark.parametrize("dtype", ["float16", slow("bfloat16")])
def test_a_dtype_that_is_a_variable_keeps_its_rounding_and_its_bits(port, load, dtype):
    made, x = port(VARIABLE_DTYPE), X.flatten().to(getattr(torch, dtype))
    assert "from tvm import tir as tirx" in made.text
    squares, bits = load(made.text).kernel(dtype)(x.npu())
    assert torch.equal(squares.cpu(), (x * x).float())
    assert torch.equal(bits.cpu(), x.view(torch.int16) >> 1)


@pytest.mark.slow
def test_a_dtype_that_the_kernel_asserts_to_be_an_integer_is_ported_as_that(port, load):
    text = text_of("assert kind == T.int32\nY[r, tx] = X[r, tx] * 4", y="T.Tensor((rows, cols), kind)")
    load(port(text.replace("rows=4", "kind, rows=4")).text).kernel("int32")(
        X.npu(), y := torch.zeros(4, 64).int().npu()
    )
    assert torch.equal(y.cpu(), (X * 4).int())


def test_a_kernel_is_found_behind_a_flag_that_is_off_when_its_launch_is_in_a_macro(port):
    made = port("""\
import tilelang.language as T


def kernel(doubles=False):
    @T.macro
    def scale(X, factor):
        with T.Kernel(1):
            for i in T.Parallel(64):
                X[i] *= factor

    if doubles:

        @T.prim_func
        def twice(X: T.Tensor((64,), "float32")):
            scale(X, 2)

        return twice

    @T.prim_func
    def half(X: T.Tensor((64,), "float32")):
        scale(X, 0.5)

    return half
""")
    assert [(kernel.location.line, kernel.refusal) for kernel in made.kernels] == [(14, None), (20, None)]


def test_strided_tensors_are_read_and_written_around_their_gaps(port, load):
    made = port(text_of("Y[r, tx] += X[r, tx]", STRIDED, STRIDED))
    source, target = torch.cat([X + 9, X], 1).npu(), torch.ones(4, 128).npu()
    load(made.text).kernel()(source[:, 64:], target[:, 32:96])
    torch.testing.assert_close(target.cpu(), torch.nn.functional.pad(X, (32, 32)) + 1)


@pytest.mark.slow
def test_a_pointer_becomes_the_tensor_that_is_laid_over_it(port, load):
    made = port(text_of('Y[r, tx] = T.make_tensor(X, (rows, cols), "float32")[r, tx] + 1', x="T.ptr"))
    load(made.text).kernel()(X.npu(), y := torch.zeros(4, 64).npu())
    torch.testing.assert_close(y.cpu(), X + 1)


EAGER = """\
import tilelang
import tilelang.language as T


@tilelang.jit
def spread(X):
    M, N, pitch = T.const("M, N, pitch")
    X: T.StridedTensor[(M, N // 2), (pitch, 1), T.float32]
    Y = T.empty((M, N), T.float32)
    with T.Kernel(M) as r:
        for c in T.Parallel(N):
            Y[r, c] = X[r, c // 2]
    return Y
"""


@pytest.mark.slow
def test_constants_are_read_from_strides_and_from_quotients(port, load):
    found = load(port(EAGER).text).spread(X.npu()[:, :24])
    torch.testing.assert_close(found.cpu(), X[:, :24].repeat_interleave(2, 1))


REFUSED = {
    "a stride in arithmetic": (text_of("Y[r, tx] = pitch", STRIDED), "computes with the stride `pitch`"),
    "a warp's reduction of bits": (text_of("Y[r, tx] = T.warp_reduce_bitor(tx)"), "the bits of a whole warp"),
    "a shuffle in a parallel loop": (
        text_of("for c in T.Parallel(cols):\n    Y[r, c] = T.shfl_xor(X[r, c], 1)"),
        "decides which takes which turn",
    ),
    "an update by several threads": (text_of("if X[r, tx] > 0:\n    Y[r, 0] += 1"), "several threads may write"),
    "a barrier of the grid in a loop": (
        text_of("for k in T.serial(2):\n    T.sync_grid()"),
        "all blocks",
    ),
    "a value that is overwritten across a barrier of the grid": (
        text_of("old = Y[r, tx]\nY[r, tx] = 1\nT.sync_grid()\nX[r, tx] = old"),
        "cannot work them out again",
    ),
    "a layout that is no sum of digits": (
        text_of("T.annotate_layout({X: lambda i, j: [i, j ^ i]})\nY[r, tx] = X[r, tx]"),
        "cannot follow",
    ),
}


@pytest.mark.parametrize(("text", "message"), REFUSED.values(), ids=REFUSED)
def test_what_has_no_meaning_on_tiles_is_refused_at_its_line(port, text, message):
    refusal = port(text).kernels[0].refusal
    assert message in refusal.message
    assert refusal.location.line >= 13


CONFIGURED = """\
import dataclasses

import tilelang
import tilelang.language as T
import torch


@dataclasses.dataclass
class Config:
    packed: bool
    by_columns: bool

    @property
    def dtype(self) -> T.dtype:
        return T.int8 if self.packed else T.float32


def shape_of(rows, config):
    return (64, rows) if config.by_columns else (rows, 64)


@T.macro
def element(X, r, c, config):
    if config.by_columns:
        return X[c, r]
    return X[r, c]


@tilelang.jit(out_idx=[1])
def kernel(config: Config, out_dtype):
    rows = T.dynamic("rows")
    shape = shape_of(rows, config)

    @T.prim_func
    def main(X: T.Tensor(shape, config.dtype), Y: T.Tensor((rows, 64), out_dtype)):
        with T.Kernel(rows) as r:
            for c in T.Parallel(64):
                Y[r, c] = T.cast(element(X, r, c, config), out_dtype) >> 1

    return main
"""


@pytest.mark.slow
def test_dtypes_and_shapes_may_come_from_a_configuration(port, load):
    made = port(CONFIGURED)
    assert made.text.count("@T.prim_func") == 2 * 3
    module, whole = load(made.text), (X * 20).int()
    packed = module.kernel(module.Config(True, True), "int32")(whole.T.contiguous().char().npu())
    plain = module.kernel(module.Config(False, False), "int64")(whole.float().npu())
    assert packed.tolist() == plain.tolist() == (whole >> 1).tolist()


@pytest.mark.slow
def test_a_variable_that_only_one_case_has_is_not_named_in_the_other(port, load):
    body = """
        if rows > 4:
            part = T.alloc_shared((width,), "float32")
            T.copy(X[r, 0], part)
            T.copy(part, Y[r, 0])
        else:
            Y[r, tx] = r ^ 2
    """
    made = port(text_of(body).replace('pitch = T.dynamic("pitch")', "if rows > 4:\n        width = cols // 2"))
    load(made.text).kernel()(X.npu(), y := torch.zeros(4, 64).npu())
    assert y.tolist() == [[value] * 64 for value in (2, 3, 0, 1)]


def test_a_property_that_only_a_gpu_has_gets_a_value(port, load):
    text = "import torch\nROOM = torch.cuda.get_device_properties(0).shared_memory_per_multiprocessor\n"
    assert load(port(text).text).ROOM == 164 * 1024


@pytest.mark.slow
@pytest.mark.skipif(not verdict.is_installed(), reason="needs the vendor's compiler")
def test_the_vendors_compiler_takes_a_select_of_int64_by_two_tests(port, load):
    body = "Y[r, tx] = T.Select(X[r, tx] < -1 or X[r, tx] > 1, T.int64(1) << 40, Y[r, tx])"
    kernel = load(port(text_of(body, y='T.Tensor((rows, cols), "int64")')).text).kernel()
    kernel(X.npu(), y := torch.full((4, 64), 7).npu())
    assert y.tolist() == torch.where(X.abs() > 1, 1 << 40, 7).tolist()
    assert verdict.check(kernel.program.kernels[0], replace(kernel.program.options, extras={})).status == "accepted"
