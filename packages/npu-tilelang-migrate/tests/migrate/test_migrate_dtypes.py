"""Ports of kernels whose dtypes npuir lacks: narrow floats, unsigned integers and bools, and of bit casts."""

import dataclasses
import sys
import types

import pytest
import torch

from npu_tilelang_migrate import limits

HEAD = "import tilelang\nimport tilelang.language as T\n\n\n"
CONVERT = """\
@tilelang.jit
def convert(X, Codes):
    N, M = T.const("N, M")
    X: T.Tensor((N,), T.float32)
    Codes: T.Tensor((M,), T.{name})
    Y = T.empty((N,), T.{name})
    Values = T.empty((M,), T.float32)
    Moved = T.empty((M,), T.{name})
    with T.Kernel(1):
        held = T.alloc_shared((M,), T.{name})
        T.copy(X, Y)
        T.copy(Codes, held)
        T.copy(held, Values)
        T.copy(held, Moved)
    return Y, Values, Moved
"""
ELEMENTWISE = """\
@tilelang.jit(out_idx=[2])
def apply(n, rows={rows}):
    @T.prim_func
    def main(A: T.Tensor((n,), T.{a}), B: T.Tensor((n,), T.{b}), Y: T.Tensor((rows, n), T.{result})):
        with T.Kernel(T.ceildiv(n, 128), threads=128) as block:
            for k in T.Parallel(128):
                i = block * 128 + k
                a, b = A[i], B[i]
{stores}

    return main
"""
GROUP_SCALES = """\
@tilelang.jit
def quantise(width, group=32):
    rows = T.dynamic("rows")

    @T.prim_func
    def main(X: T.Tensor((rows, width), T.bfloat16), Y: T.Tensor((rows, width), T.{name}), S: T.Tensor((rows, width // group), T.uint8)):
        with T.Kernel(T.ceildiv(rows, 4), width // group) as (r, g):
            x, top = T.alloc_fragment((4, group), T.float32), T.alloc_fragment((4,), T.float32)
            T.copy(X[r * 4, g * group], x)
            T.reduce_absmax(x, top, dim=1)
            for i in T.Parallel(4):
                exponent = (T.reinterpret(top[i] / T.max_value(T.{name}), T.uint32) - 1 >> 23) + 1
                S[r * 4 + i, g] = exponent
                top[i] = T.reinterpret(254 - exponent << 23, T.float32)
            for i, j in T.Parallel(4, group):
                Y[r * 4 + i, g * group + j] = x[i, j] * top[i]

    return main
"""  # noqa: E501
ON_UNSIGNED = "a >> 3, a >> (b & 7), a + b, a * b >> 1, a < b, T.max(a, b), a // (b | 1), a % 10, ~a, T.float32(a >> 9)"


@pytest.fixture
def ported(port, load):
    def ported(text):
        made = port(HEAD + text)
        assert [kernel.refusal for kernel in made.kernels] == [None]
        return load(made.text)

    return ported


def elementwise(a, b, result, *values):
    stores = "\n".join(f"{' ' * 16}Y[{row}, i] = {value}" for row, value in enumerate(values))
    return ELEMENTWISE.format(a=a, b=b, result=result, rows=len(values), stores=stores)


def test_narrow_floats_round_saturate_and_move_as_on_the_gpu(minifloat, ported):
    minifloat.check(ported(CONVERT.format(name=minifloat.name)).convert)


@pytest.mark.slow
def test_groups_are_scaled_by_powers_of_two(minifloat, ported):
    x = (torch.randn(7, 3, 32) * torch.logspace(-20, 20, 7)[:, None, None]).bfloat16()
    y = torch.zeros(7, 48 if minifloat.is_packed else 96, dtype=torch.uint8).npu()
    scales = torch.zeros(7, 3, dtype=torch.uint8).npu()
    kernel = ported(GROUP_SCALES.format(name=minifloat.name)).quantise(96)
    kernel(x.view(7, 96).npu(), y.view(minifloat.dtype), scales)
    exponents = (x.double().abs().amax(2) / minifloat.values.nan_to_num(0, 0).max()).log2().ceil()
    assert torch.equal(scales.cpu().double(), exponents + 127)
    codes = minifloat.codes_of((x.double() * 2 ** -exponents[..., None]).flatten())
    assert torch.equal(y.cpu().flatten(), minifloat.as_bytes(codes))
    with pytest.raises(ValueError, match="argument 1 must be of"):
        kernel(x.view(7, 96).npu(), y.view(torch.bool), scales)


@pytest.mark.parametrize(
    "name", ["float32", *(pytest.param(name, marks=pytest.mark.slow) for name in ("float16", "bfloat16"))]
)
def test_a_bit_cast_is_exact_for_every_exponent(name, ported):
    integer, nan = ("int32", 0x7FFFFFFF) if name == "float32" else ("int16", 0x7FFF)
    bits = torch.arange(-(2**15), 2**15, dtype=torch.int16)
    if name == "float32":
        ends = torch.tensor([0, 1, 2, 0x3504F3, 0x3504F4, 0x400000, 0x7FFFFE, 0x7FFFFF])
        bits = ((torch.arange(-256, 256)[:, None] << 23) + ends).flatten().int()
    x = bits.view(getattr(torch, name))
    text = elementwise(name, integer, integer, f"T.reinterpret(a, T.{integer})", f"T.reinterpret(b, T.{name}) == a")
    found, is_same = ported(text).apply(len(x))(x.npu(), bits.npu()).cpu()
    assert torch.equal(found, torch.where(x.isnan(), nan, bits))
    assert torch.equal(is_same.bool(), ~x.isnan())


@pytest.mark.parametrize(
    "width", [pytest.param(8, marks=pytest.mark.slow), pytest.param(16, marks=pytest.mark.slow), 32]
)
def test_unsigned_integers_keep_their_top_bit(width, ported):
    name, top = f"uint{width}", 2**width - 1
    a, b = (torch.cat([torch.tensor([0, 1, top // 2, top // 2 + 1, top]), torch.randint(top, (200,))]) for _ in "ab")
    b = b.flip(0)
    text = elementwise(name, name, name, *ON_UNSIGNED.replace("(a, b)", "(a,b)").split(", "))
    found = ported(text).apply(len(a))(*(x.to(getattr(torch, name)).npu() for x in (a, b))).cpu()
    expected = [a >> 3, a >> (b & 7), a + b, (a * b & top) >> 1, a < b, a.maximum(b), a // (b | 1), a % 10, ~a, a >> 9]
    assert found.dtype == getattr(torch, name)
    assert torch.equal(found.long(), torch.stack(expected) & top)


@pytest.mark.slow
def test_a_named_half_keeps_its_width_in_a_bit_cast(ported):
    text = elementwise(
        "float32", "float32", "int16", 'T.reinterpret(T.call_extern("half", "__float2half_rz", a), "int16")'
    )
    x = torch.tensor([1.0009, -1.0009, 1e6, 2.0]).npu()
    assert ported(text).apply(4)(x, x).cpu().view(torch.float16).tolist() == [[1, -1, 65504, 2]]


def test_bools_and_64_bits(ported):
    values = "a and b > 5", "b >> 63", "(T.uint64(1) << (b & 63)) >= b"
    a, b = torch.rand(200) < 0.5, torch.randint(-(2**63), 2**63 - 1, (200,))
    b[:9] = torch.arange(9)
    found = ported(elementwise("bool", "uint64", "bool", *values)).apply(200)(a.npu(), b.view(torch.uint64).npu())
    pairs = list(zip(a.tolist(), b.view(torch.uint64).tolist(), strict=True))
    assert found.dtype == torch.bool
    assert found.T.tolist() == [[x and y > 5, y >= 2**63, 1 << y % 64 >= y] for x, y in pairs]


@pytest.mark.slow
def test_a_gemm_takes_fp8_and_a_reduction_unsigned_integers(ported):
    text = """\
@tilelang.jit
def multiply(A, U):
    A: T.Tensor((32, 48), T.float8_e4m3fn)
    U: T.Tensor((32, 48), T.uint32)
    C = T.empty((32, 32), T.float32)
    Top = T.empty((32,), T.uint32)
    with T.Kernel(1):
        a, c = T.alloc_shared((32, 48), T.float8_e4m3fn), T.alloc_fragment((32, 32), T.float32)
        u, top = T.alloc_fragment((32, 48), T.uint32), T.alloc_fragment((32,), T.uint32)
        T.copy(A, a)
        T.gemm(a, a, c, transpose_B=True, clear_accum=True)
        T.copy(c, C)
        T.copy(U, u)
        T.reduce_max(u, top, dim=1)
        T.copy(top, Top)
    return C, Top
"""
    a, u = torch.randint(-8, 8, (32, 48)) / 4, torch.randint(2**32, (32, 48))
    c, top = ported(text).multiply(a.to(torch.float8_e4m3fn).npu(), u.to(torch.uint32).npu())
    assert torch.equal(c.cpu(), a @ a.T)
    assert torch.equal(top.cpu().long(), u.amax(1))


@pytest.mark.slow
def test_scales_of_groups_are_broadcast(port, load):
    text = """\
@tilelang.jit(out_idx=[2])
def restore(rows: int, cols: int, high: int, wide: int):
    shape = (T.ceildiv(rows, high), T.ceildiv(cols, wide))

    @T.prim_func
    def main(X: T.Tensor((rows, cols), T.float8_e5m2), S: T.Tensor(shape, "float"), Y: T.Tensor((rows, cols), "float")):
        with T.Kernel(1):
            scales = T.alloc_shared(shape, T.float32)
            T.copy(S, scales)
            for i, j in T.Parallel(rows, cols):
                Y[i, j] = X[i, j] * scales[i // high, j // wide]

    return main
"""
    made = port(HEAD + text)
    assert not [note for note in made.kernels[0].notes if "one by one" in note.message]
    restore = load(made.text).restore
    for rows, cols, high, wide in (70, 100, 48, 32), (3, 2500, 1, 1536):
        x, scales = torch.randn(rows, cols).to(torch.float8_e5m2), torch.randn(-(-rows // high), -(-cols // wide))
        spread = scales.repeat_interleave(high, 0).repeat_interleave(wide, 1)[:rows, :cols]
        assert torch.equal(restore(rows, cols, high, wide)(x.npu(), scales.npu()).cpu(), x.float() * spread)


def test_of_too_many_cases_the_plainest_are_ported(port, load, monkeypatch):
    text = """\
@T.macro
def doubled(x, flag):
    terms = [x]
    if flag:
        terms.append(x)
    return sum(terms)


@tilelang.jit(out_idx=[1])
def scale(first: bool, second: bool):
    @T.prim_func
    def main(X: T.Tensor((8,), T.float32), Y: T.Tensor((8,), T.float32)):
        with T.Kernel(1):
            for i in T.Parallel(8):
                Y[i] = doubled(doubled(X[i], first), second)

    return main
"""
    monkeypatch.setattr("npu_tilelang_migrate.migrate.compiler._MAX_VARIANTS", 3)
    scale = load(port(HEAD + text).text).scale
    assert scale(False, True)(torch.ones(8).npu()).tolist() == [2] * 8
    with pytest.raises(AssertionError, match="only the case"):
        scale(True, True)


def test_a_tensor_that_a_flag_leaves_unused_may_be_none(ported):
    text = """\
@tilelang.jit(out_idx=[2])
def scale(is_scaled: bool):
    @T.prim_func
    def main(X: T.Tensor((8,), T.float32), S: T.Tensor((8,), T.float32), Y: T.Tensor((8,), T.float32)):
        with T.Kernel(1):
            for i in T.Parallel(8):
                Y[i] = X[i] * S[i] if is_scaled else X[i]

    return main


def apply(x, scales=None):
    return scale(scales is not None)(x, scales)
"""
    assert ported(text).apply(torch.ones(8).npu()).tolist() == [1] * 8


def test_a_dtype_that_is_only_moved_may_be_quantised(ported):
    text = """\
@tilelang.jit(out_idx=[1])
def second_row(dtype: T.dtype):
    cols = 64 // dtype.bytes

    @T.prim_func
    def main(X: T.Tensor((2, cols), dtype), Y: T.Tensor((cols,), dtype)):
        with T.Kernel(1):
            for j in T.Parallel(cols):
                Y[j] = X[1, j]

    return main


def apply(x):
    return second_row(T.dtype(x.dtype))(x)
"""
    codes = torch.arange(128, dtype=torch.uint8).view(2, 64) * 2 + 1
    found = ported(text).apply(codes.view(torch.float8_e4m3fn).npu())
    assert found.dtype == torch.float8_e4m3fn
    assert torch.equal(found.cpu().view(torch.uint8), codes[1])


def test_shared_host_code_needs_only_what_npuir_has(port, monkeypatch):
    text = """\
from tilelang import language as T
from tilelang.contrib import nvcc


def double(x: T.Ref):
    x *= 2


def describe(given):
    dtype = T.float4_e2m1fn if given is None else T.dtype(given)
    return dtype, dtype.bits, dtype.bytes, T.max_value(dtype), nvcc.get_target_compute_version()
"""
    npuir = types.SimpleNamespace(language=types.SimpleNamespace(max_value={"float16": 65504.0}.__getitem__), nvcc=None)
    for name in ("tilelang", "tilelang.contrib"):
        monkeypatch.setitem(sys.modules, name, npuir)
    exec(port(text).text, module := {})
    assert module["describe"](None) == ("float4_e2m1fn", 4, 1, 6.0, "8.0")
    assert module["describe"](torch.float8_e4m3fn) == ("float8_e4m3fn", 8, 1, 448.0, "8.0")
    assert module["describe"]("half") == ("float16", 16, 2, 65504.0, "8.0")


def test_a_port_is_imported_though_its_variants_together_pass_the_limit_on_one_function(port, load, monkeypatch):
    text = """\
@tilelang.jit(out_idx=[1])
def first(dtype: T.dtype):
    @T.prim_func
    def main(X: T.Tensor((64,), dtype), Y: T.Tensor((32,), dtype)):
        with T.Kernel(1):
            T.copy(X[:32], Y)

    return main
"""
    made = port(HEAD + text)
    lines = made.text.splitlines(keepends=True)
    kernels = sum(len("".join(lines[one.start - 1 : one.stop - 1])) for one in made.kernels[0].lines)
    monkeypatch.setattr(limits, "SOURCE_BYTES", dataclasses.replace(limits.SOURCE_BYTES, most=kernels))
    assert load(made.text).first("int32")(torch.arange(64, dtype=torch.int32).npu()).tolist() == [*range(32)]


def test_a_choice_in_a_factory_makes_no_variants(port):
    text = """\
class Config:
    @property
    def dtype(self) -> T.dtype:
        return T.float32


@tilelang.jit
def clear(n: int, config: Config):
    block = 32 if n % 64 else 64

    @T.prim_func
    def main(X: T.Tensor((n,), config.dtype)):
        with T.Kernel(T.ceildiv(n, block)) as b:
            for i in T.Parallel(block):
                X[b * block + i] = 0

    return main
"""
    assert len(port(HEAD + text).kernels[0].lines) == 1


def test_a_port_defines_the_class_that_only_its_host_code_needs(port, load):
    text = "def name(dtype: T.dtype):\n    return T.dtype(dtype)\n"
    assert load(port(HEAD + text).text).name(torch.bfloat16) == "bfloat16"
