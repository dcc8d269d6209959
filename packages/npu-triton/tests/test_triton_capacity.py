import linecache
import pickle

import pytest
import torch

import npu_triton.standin as triton
import npu_triton.standin.language as tl
from npu_core import chips
from npu_triton import dtypes
from npu_triton.capacity.verdict import plan_for
from npu_triton.compiler import kernel as compiler
from npu_triton.compiler.parameters import Constant
from npu_triton.errors import OutOfResources
from npu_triton.runtime import compiled

A2, A5 = "Ascend910B3", "Ascend950PR_9589"


@triton.jit
def add(x, y, out, n, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    left = tl.load(x + at, mask=at < n)
    right = tl.load(y + at, mask=at < n)
    tl.store(out + at, left + right, mask=at < n)


@triton.jit
def gate(x, y, out, n, BLOCK: tl.constexpr):
    at = tl.arange(0, BLOCK)
    wide = tl.load(x + at).to(tl.float32)
    tl.store(out + at, wide * tl.sigmoid(wide) * tl.load(y + at))


@triton.jit
def softmax(x, y, out, n, BLOCK: tl.constexpr):
    at = tl.arange(0, BLOCK)[:, None] * n + tl.arange(0, 256)[None, :]
    rows = tl.load(x + at).to(tl.float32)
    powers = tl.exp(rows - tl.max(rows, axis=1)[:, None])
    tl.store(out + at, powers / tl.sum(powers, axis=1)[:, None])


@triton.jit
def floor_at_zero(x, y, out, n, BLOCK: tl.constexpr):
    at = tl.arange(0, BLOCK)
    tl.store(out + at, tl.maximum(tl.load(x + at), 0.0))


@triton.jit
def keep_positive(x, y, out, n, BLOCK: tl.constexpr):
    at = tl.arange(0, BLOCK)
    values = tl.load(x + at)
    tl.store(out + at, values, mask=values > 0)


@triton.jit
def lower_triangle(x, y, out, n, BLOCK: tl.constexpr):
    rows, columns = tl.arange(0, BLOCK)[:, None], tl.arange(0, 64)[None, :]
    at = rows * n + columns
    tl.store(out + at, tl.where((rows >= columns) & (columns < n), tl.load(x + at), 0.0))


@triton.jit
def look_up(x, y, out, n, BLOCK: tl.constexpr):
    at = tl.arange(0, BLOCK)
    places = tl.load(y + at).to(tl.int32)
    tl.store(out + at, tl.load(x + places, mask=at < n, other=0.0))


@triton.jit
def column(x, y, out, n, BLOCK: tl.constexpr):
    at = tl.arange(0, BLOCK)
    tl.store(out + at, tl.load(x + at * n) * 2)


@triton.jit
def short_rows(x, y, out, n, BLOCK: tl.constexpr):
    at = tl.arange(0, BLOCK)[:, None] * n + tl.arange(0, 3)[None, :]
    tl.store(out + at, tl.load(x + at) + tl.load(y + at))


@triton.jit
def moments(x, y, out, n, BLOCK: tl.constexpr):
    at = tl.arange(0, BLOCK)
    sums, squares = tl.zeros([BLOCK], tl.float32), tl.zeros([BLOCK], tl.float32)
    for row in range(n):
        values = tl.load(x + row * BLOCK + at).to(tl.float32)
        sums += values
        squares += values * values
    tl.store(out + at, squares - sums)


@triton.jit
def scaled_product(x, y, out, n, BLOCK: tl.constexpr):
    rows, columns, inner = tl.arange(0, BLOCK)[:, None], tl.arange(0, 64)[None, :], tl.arange(0, 32)
    total = tl.zeros([BLOCK, 64], tl.float32)
    for start in range(0, n, 32):
        left = tl.load(x + rows * n + start + inner[None, :])
        total += tl.dot(left, tl.load(y + (start + inner[:, None]) * 64 + columns))
    tl.store(out + rows * 64 + columns, total * tl.erf(total))


@triton.jit
def transposed(x, y, out, n, BLOCK: tl.constexpr):
    rows, columns = tl.arange(0, BLOCK)[:, None], tl.arange(0, 16)[None, :]
    tl.store(out + rows * 16 + columns, tl.load(x + rows + columns * 4096) * 2)


@triton.jit
def rms_norm(x, y, out, n, BLOCK: tl.constexpr):
    at = tl.arange(0, BLOCK)[:, None] * n + tl.arange(0, 256)[None, :]
    rows = tl.load(x + at)
    tl.store(out + at, rows * tl.rsqrt(tl.sum(rows * rows, axis=1))[:, None])


@triton.jit
def sum_of_squares(x, y, out, n, BLOCK: tl.constexpr):
    at = tl.arange(0, BLOCK)
    wide = tl.load(x + at).to(tl.float32)
    tl.store(out, tl.sum(tl.where(at < n, wide * wide, 0.0)))


@triton.jit
def two_results(x, y, out, n, BLOCK: tl.constexpr):
    at = tl.arange(0, BLOCK)
    wide = tl.load(x + at, mask=at < n, other=0.0).to(tl.float32)
    other = tl.load(y + at, mask=at < n, other=0.0)
    tl.store(out + at, wide * other, mask=at < n)
    tl.store(out + n + at, wide + other, mask=at < n)


def needed(kernel, dtype, block, chip):
    pointer = dtypes.pointer_type(dtypes.dtype(dtype))
    kinds = {"x": pointer, "y": pointer, "out": pointer, "n": dtypes.int32, "BLOCK": Constant(block, block)}
    found = chips.find_chip(chip)
    return plan_for(compiler.trace(kernel.fn, kinds, found, compiler.CompileOptions()).outline, found).needed


# With `fits`, bishengir-compile 1.2.0 placed the kernel, and with `overflows` it reported `ub overflow`.
@pytest.mark.parametrize(
    ("kernel", "dtype", "chip", "fits", "overflows"),
    [
        (add, "fp32", A2, 24576, 24584),
        (add, "bf16", A2, 16384, 16640),
        (gate, "bf16", A2, 19456, 19712),
        (softmax, "fp16", A2, 127, 128),
        (floor_at_zero, "fp32", A2, 12032, 12288),
        (keep_positive, "fp32", A2, 12032, 12288),
        (lower_triangle, "fp32", A2, 304, 312),
        (look_up, "fp32", A2, 16128, 16384),
        (column, "fp16", A2, 6144, 6400),
        (short_rows, "fp32", A2, 3072, 3080),
        (moments, "fp16", A2, 13824, 14080),
        (scaled_product, "fp16", A2, 384, 400),
        (transposed, "fp32", A2, 336, 344),
        (add, "fp32", A5, 31744, 31752),
        (gate, "bf16", A5, 63488, 63744),
        (floor_at_zero, "fp32", A5, 63488, 63744),
        (keep_positive, "fp32", A5, 31744, 32000),
        (lower_triangle, "fp32", A5, 992, 1000),
        (column, "fp16", A5, 126976, 127232),
        (short_rows, "fp32", A5, 10576, 10584),
        (rms_norm, "fp32", A5, 123, 124),
        (sum_of_squares, "fp16", A5, 25344, 25600),
        (two_results, "fp16", A5, 31744, 32000),
    ],
    ids=lambda value: getattr(value, "__name__", None),
)
def test_the_limit_is_the_vendors(kernel, dtype, chip, fits, overflows):
    available = chips.find_chip(chip).memory[chips.Space.UB]
    assert needed(kernel, dtype, fits, chip) <= available < needed(kernel, dtype, overflows, chip)


@pytest.mark.parametrize("chip", [A2, A5])
@pytest.mark.parametrize("kernel", [softmax, lower_triangle, moments, scaled_product])
def test_a_debuggers_marks_change_nothing(kernel, chip, monkeypatch):
    plain = needed(kernel, "fp16", 4096, chip)
    monkeypatch.setattr("npu_core.tracing.marks.needs_marks", lambda *args: True)
    assert needed(kernel, "fp16", 4096, chip) == plain


def test_the_950_sums_a_range_in_registers():
    @triton.jit
    def triangle_number(x, y, out, n, BLOCK: tl.constexpr):
        tl.store(out, tl.sum(tl.arange(0, BLOCK)))

    assert needed(triangle_number, "int32", 65536, A5) < 1024 < 4 * 65536 <= needed(triangle_number, "int32", 65536, A2)


@pytest.fixture
def vectors():
    return [torch.ones(100, device="npu") for _ in range(3)]


def test_an_overflow_names_the_bytes_the_lines_and_a_size_that_fits(vectors):
    with pytest.raises(OutOfResources) as caught:
        add[(1,)](*vectors, 100, BLOCK=100_000)
    found = pickle.loads(pickle.dumps(caught.value)).diagnostic

    def line(place):
        return linecache.getline(place.file, place.line).split()[0]

    assert (caught.value.needed, caught.value.available) == (800_000, 248 * 1024)
    assert "800,000 bytes" in found.message
    assert line(found.location) == "right"
    assert [(one.message, line(one.location)) for one in found.related] == [
        ("400,000 bytes for `left`", "left"),
        ("400,000 bytes for `right`", "right"),
    ]
    assert found.hint.startswith("it fits with BLOCK=16384.")


def test_a_kernel_of_many_blocks_gets_a_margin_and_is_told_so(vectors):
    @triton.jit
    def copies(x, out, COUNT: tl.constexpr):
        at = tl.arange(0, 248 * 256)
        for _ in tl.static_range(COUNT):
            tl.store(out + at, tl.load(x + at, mask=at < 100), mask=at < 100)

    copies[(1,)](*vectors[:2], COUNT=16)
    with pytest.raises(OutOfResources, match="includes a margin of 7,618, since") as caught:
        copies[(1,)](*vectors[:2], COUNT=17)
    assert "gaps" not in caught.value.diagnostic.message


def test_no_size_is_offered_that_the_kernel_refuses(vectors):
    @triton.jit
    def fixed(x, BLOCK: tl.constexpr, REPEATS: tl.constexpr):
        tl.static_assert(BLOCK > 100_000)
        tl.store(x + tl.arange(0, BLOCK), REPEATS)

    with pytest.raises(OutOfResources, match="hint: use smaller blocks"):
        fixed[(1,)](vectors[0], BLOCK=131_072, REPEATS=4)


def test_an_autotuner_drops_what_overflows_and_traces_it_once(vectors, monkeypatch):
    traced = []

    def trace(function, kinds, *rest):
        traced.append(kinds["BLOCK"].value)
        return compiler.trace(function, kinds, *rest)

    monkeypatch.setattr(compiled, "trace", trace)
    tuned = triton.autotune([triton.Config({"BLOCK": size}) for size in (65536, 32768, 128)], key=[])(add)
    tuned[(1,)](*vectors, 100)
    assert traced == [65536, 32768, 128]
    assert vectors[2].tolist() == [2] * 100


def test_the_verdict_can_be_switched_off(vectors, monkeypatch):
    monkeypatch.setenv("NPU_TRITON_CHECK_UB", "0")
    add[(1,)](*vectors, 100, BLOCK=32768)
    assert vectors[2].tolist() == [2] * 100
