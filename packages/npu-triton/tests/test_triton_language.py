"""Each kernel checks several constructs, since each build takes a C++ compiler."""

import math

import pytest
import torch

import npu_triton.standin as triton
import npu_triton.standin.language as tl
from npu_core.errors import AICError
from npu_triton.errors import CompilationError
from npu_triton.standin.language.extra.cann import extension, libdevice


def empty(*shape, dtype=torch.float32):
    return torch.empty(shape, dtype=dtype, device="npu")


@triton.jit
def put(out, row, block):
    tl.store(out + row * block.numel + tl.arange(0, block.numel), tl.ravel(block))


def test_scalars_wrap_truncate_and_keep_their_types():
    @triton.jit
    def kernel(out, half_ptr, negative, large):
        seven = -7
        tl.store(out, seven // 2)
        tl.store(out + 1, -7 // 2)  # Python works this one out.
        tl.store(out + 2, negative % 4)
        tl.store(out + 3, large + large)
        tl.store(out + 4, large.to(tl.int64) + large)
        tl.store(out + 5, tl.cdiv(negative, 2))
        half, scale = tl.load(half_ptr), 0.5
        tl.static_assert((half * 0.5).dtype == tl.float16 and (half * scale).dtype == tl.float32, f"{half.dtype}")

    out = empty(6, dtype=torch.int64)
    kernel[(1,)](out, empty(1, dtype=torch.float16).zero_(), -7, 2**30)
    assert out.tolist() == [-3, -4, -3, -(2**31), 2**31, -3]


def test_blocks_and_pointers_are_carried_through_loops_and_branches():
    @triton.jit
    def clipped(x, limit):
        if limit < 0:
            return x
        return tl.minimum(x, limit)

    @triton.jit
    def kernel(first, second, out, steps):
        at = tl.arange(0, 24)
        source = (first if tl.program_id(0) == 0 else second) + at
        older, newer = tl.zeros([24], tl.int32), tl.full([24], 1, tl.int32)
        for _ in range(steps):
            older, newer = newer, older + newer + tl.load(source)
            source += 24
        while tl.max(newer) > 100:
            newer = newer // 2
        put(out, tl.program_id(0), clipped(older - newer, tl.program_id(0) * 31 - 1))

    data, out = torch.randint(0, 9, (2, 7, 24), dtype=torch.int32), empty(2, 24, dtype=torch.int32)
    kernel[(2,)](data[0].npu(), data[1].npu(), out, 7)
    for program in range(2):
        older, newer = torch.zeros(24, dtype=torch.int32), torch.ones(24, dtype=torch.int32)
        for row in data[program]:
            older, newer = newer, older + newer + row
        while newer.max() > 100:
            newer = newer // 2
        assert torch.equal(out[program].cpu(), (older - newer).clamp(max=30 if program else 2**30))


def test_blocks_are_rearranged_as_in_torch():
    @triton.jit
    def kernel(x_ptr, out, start):
        x = tl.load(x_ptr + tl.arange(0, 120)).reshape(4, 5, 6)
        put(out, 0, tl.permute(x, 2, 0, 1))
        put(out, 1, tl.flip(x, 1))
        even, odd = tl.split(x.reshape(4, 15, 2))
        put(out, 2, tl.interleave(odd, even))
        part = extension.extract_slice(x, (1, 0, start), (2, 5, 3), (1, 1, 1))
        put(out, 3, extension.insert_slice(x, -part, (2, 0, 1), (2, 5, 3), (1, 1, 2)))
        put(out, 4, tl.gather(x, (x.to(tl.int32) * 7) % 5, 1) + extension.get_element(x, (3, start, 1)))
        put(out, 5, tl.cumsum(x, 1, reverse=True))
        put(out, 6, tl.sort(x % 7, descending=True))

    x, out = torch.randperm(120).float().view(4, 5, 6), empty(7, 120)
    kernel[(1,)](x.npu(), out, 3)
    inserted = x.clone()
    inserted[2:, :, 1::2] = -x[1:3, :, 3:]
    gathered = x.gather(1, x.long() * 7 % 5) + x[3, 3, 1]
    expected = [x.permute(2, 0, 1), x.flip(1), x.view(-1, 2).flip(1), inserted, gathered, x.flip(1).cumsum(1).flip(1)]
    expected.append((x % 7).sort(descending=True).values)
    assert torch.equal(out.cpu(), torch.stack([one.flatten() for one in expected]))


def test_reductions_and_scans_take_any_function_and_skip_nan_as_triton_does():
    @triton.jit
    def linear_recurrence(gain, value, next_gain, next_value):
        return gain * next_gain, value * next_gain + next_value

    @triton.jit
    def nearer_to_zero(a, b):
        if tl.abs(a) <= tl.abs(b):
            return a
        return b

    @triton.jit
    def kernel(x_ptr, out, scanned):
        x = tl.load(x_ptr + tl.arange(0, 3)[:, None] * 10 + tl.arange(0, 10)[None, :])
        holed = tl.where(x > 0.5, float("nan"), x)
        put(out, 0, tl.max(holed, 1))
        put(out, 1, tl.sum(tl.maximum(holed, 0.25), 1))
        put(out, 2, tl.argmin(tl.floor(x), 1))
        put(out, 3, tl.reduce(x, 1, nearer_to_zero))
        put(scanned, 0, tl.associative_scan((x, x + 1), 1, linear_recurrence)[1])

    x, out, scanned = torch.linspace(-2, 2, 30)[torch.arange(30) * 7 % 30].view(3, 10), empty(4, 3), empty(3, 10)
    kernel[(1,)](x.npu(), out, scanned)
    rest, states = x.where(x <= 0.5, -math.inf), x + 1
    nearest = x.gather(1, x.abs().argmin(1, keepdim=True))[:, 0]
    torch.testing.assert_close(
        out.cpu(), torch.stack([rest.amax(1), rest.clamp(0.25).sum(1), x.floor().argmin(1), nearest])
    )
    for col in range(1, 10):
        states[:, col] += states[:, col - 1] * x[:, col]
    torch.testing.assert_close(scanned.cpu(), states)


def test_atomics_give_each_program_a_ticket_and_a_lock():
    @triton.jit
    def kernel(counter, order, peak, lock, total):
        program = tl.program_id(0)
        tl.store(order + tl.atomic_add(counter, 1), program)
        tl.atomic_max(peak + tl.arange(0, 4) // 2, program * tl.arange(0, 4))
        while tl.atomic_cas(lock, 0, 1) == 1:
            pass
        tl.store(total, tl.load(total) + program)
        tl.atomic_xchg(lock, 0)

    counter, order, peak, lock, total = (empty(size, dtype=torch.int32).zero_() for size in (1, 200, 2, 1, 1))
    kernel[(200,)](counter, order, peak, lock, total)
    assert sorted(order.tolist()) == list(range(200))
    assert (counter.item(), peak.tolist(), total.item()) == (200, [199, 597], 199 * 100)


def test_random_numbers_are_those_of_philox():
    @triton.jit
    def kernel(words, samples, seed):
        ones = tl.full([1], -1, tl.int32)
        a, b, c, d = tl.philox(-1, ones, ones, ones, ones)
        put(words, 0, tl.join(tl.join(a, c), tl.join(b, d)))
        put(samples, 0, tl.rand(seed, tl.arange(0, 4096)))
        put(samples, 1, tl.randn(seed, tl.arange(0, 4096)))

    words, samples = empty(4, dtype=torch.int64), empty(2, 4096)
    kernel[(1,)](words, samples, 123)
    # The known answer of Random123 for a key and a counter of all ones.
    assert words.tolist() == [0x408F276D, 0x41C83B0E, 0xA20BC7C6, 0x6D5451FD]
    assert 0 <= samples[0].min() < samples[0].max() < 1
    moments = torch.stack([samples.mean(1), samples.std(1)]).cpu()
    torch.testing.assert_close(moments, torch.tensor([[0.5, 0], [12**-0.5, 1]]), atol=0.05, rtol=0)


@pytest.mark.parametrize("dtype", [torch.float8_e4m3fn, pytest.param(torch.float8_e5m2, marks=pytest.mark.slow)])
def test_fp8_converts_as_in_torch_and_saturates(dtype):
    @triton.jit
    def kernel(codes, decoded, values, encoded):
        at = tl.arange(0, 256)
        tl.store(decoded + at, tl.load(codes + at))
        tl.store(encoded + at, tl.load(values + at))

    codes = torch.arange(256, dtype=torch.uint8).view(dtype)
    ties = (codes.float() + codes.float().roll(1)).nan_to_num(1e9, 1e9, -1e9) / 2
    decoded, encoded = empty(256), empty(256, dtype=dtype)
    kernel[(1,)](codes.npu(), decoded, ties.npu(), encoded)
    torch.testing.assert_close(decoded.cpu(), codes.float(), atol=0, rtol=0, equal_nan=True)
    largest = torch.finfo(dtype).max
    assert torch.equal(encoded.cpu().view(torch.uint8), ties.clamp(-largest, largest).to(dtype).view(torch.uint8))


@pytest.mark.slow
def test_libdevice_agrees_with_torch():
    @triton.jit
    def kernel(x_ptr, out):
        x = tl.load(x_ptr + tl.arange(0, 64))
        put(out, 0, libdevice.round(x))
        put(out, 1, libdevice.cyl_bessel_i0(x * 4))
        put(out, 2, libdevice.gamma(x + 0.125))
        put(out, 3, libdevice.ldexp(x, libdevice.ilogb(x * 1e-39) // 2))
        put(out, 4, libdevice.nextafter(x, 0.25) - x)
        put(out, 5, libdevice.pow(x, 3) + libdevice.fmod(x, 1.5))

    x, out = torch.arange(-32, 32) / 4, empty(6, 64)
    x[32] = 9
    kernel[(1,)](x.npu(), out)
    gamma = torch.tensor([math.gamma(value + 0.125) for value in x.tolist()])
    scaled = torch.ldexp(x, ((x * 1e-39).frexp().exponent - 1).div(2, rounding_mode="trunc"))
    expected = [(x + x.sign() / 2).trunc(), (x * 4).i0(), gamma, scaled, x.nextafter(torch.tensor(0.25)) - x]
    torch.testing.assert_close(out.cpu(), torch.stack([*expected, x**3 + x.fmod(1.5)]), atol=0, rtol=2e-5)


def test_prints_and_device_assertions(capfd):
    @triton.jit
    def kernel(n):
        for _ in range(1):
            n += 0
            tl.static_print("block", tl.arange(0, 3))
        print("100% of", tl.arange(0, 3) * n)
        tl.device_assert(tl.arange(0, 3) < n, "n is too small")

    kernel[(1,)](5, debug=True)
    assert capfd.readouterr().out.split() == ["block", "int32[3]", "100%", "of:", "0", "5", "10"]
    with pytest.raises(AICError, match="n is too small"):
        kernel[(1,)](2, debug=True)


PLAIN = 4


@triton.jit
def broken(x_ptr, n, CASE: tl.constexpr):
    x = tl.load(x_ptr + tl.arange(0, 8))
    if CASE == "assigned size":
        size = 8
        tl.arange(0, size)
    if CASE == "global":
        x += PLAIN
    if CASE == "changing type":
        for _ in range(n):
            x = x.to(tl.float16) + 1
    if CASE == "loop's own name":
        for _ in range(n):
            last = x
        x = last
    if CASE == "break":
        for _ in range(n):
            break
    if CASE == "shapes":
        x += tl.arange(0, 4)
    if CASE == "float64":
        x = x.to(tl.float64)
    if CASE == "range":
        x = x.to(tl.int8) + 300
    if CASE == "index":
        x = x[0]
    if CASE == "missing":
        extension.sub_vec_id()


@pytest.mark.parametrize(
    ("case", "words", "line"),
    [
        ("assigned size", "must be a tl.constexpr", "tl.arange(0, size)"),
        ("global", "`PLAIN` is not defined", "x += PLAIN"),
        ("changing type", "block of fp32 or a [8] block of fp16", "x = x.to(tl.float16) + 1"),
        ("loop's own name", "`last` is not defined", "x = last"),
        ("break", "no `break` inside a loop", "break"),
        ("shapes", "[8] and [4] do not broadcast", "x += tl.arange(0, 4)"),
        ("float64", "has no fp64", "x = x.to(tl.float64)"),
        ("range", "300 is out of the range of int8", "x = x.to(tl.int8) + 300"),
        ("index", "only with `:` and `None`", "x = x[0]"),
        ("missing", "does not have Triton's `sub_vec_id`", "extension.sub_vec_id()"),
    ],
)
def test_what_triton_refuses_is_refused_at_its_line(refusal, case, words, line):
    message, text = refusal(CompilationError, broken, empty(8), 3, case)
    assert words in message
    assert text == line


def test_a_list_comprehension_makes_blocks_and_shapes():
    @triton.jit
    def kernel(out, SIZES: tl.constexpr):
        part = tl.arange(0, 4)
        ones = tl.full([2 * size for size in SIZES], 1, tl.int32)
        first, second = [part * 10 for part in (part, ones)]
        tl.store(out + part, first + second + part)

    out = torch.zeros(4, dtype=torch.int32, device="npu")
    kernel[(1,)](out, (2,))
    assert out.tolist() == [10, 21, 32, 43]
