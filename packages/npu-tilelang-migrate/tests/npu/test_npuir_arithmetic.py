"""What npuir's instructions compute."""

import math

import pytest
import torch


def test_exact_float_instructions(check_each):
    a, b, column, row = torch.randn(3, 10), torch.rand(3, 10) + 1, torch.randn(3, 1), torch.randn(1, 10)
    cases = {
        "T.vadd(a, b, c)": a + b,
        "T.npuir_sub(a, b, c)": a - b,
        "T.vmul(a, 2.5, c)": a * 2.5,
        "T.vdiv(a, column, c)": a / column,
        "T.vmax(a, row, c)": torch.maximum(a, row),
        "T.vmin(a, b[1, 2], c)": torch.minimum(a, b[1, 2]),
        "T.vabs(a, c)": a.abs(),
        "T.vrelu(a, c)": a.relu(),
        "T.vrec(b, c)": 1 / b,
        "T.vclamp(a, c, -0.5, 0.25)": a.clamp(-0.5, 0.25),
        "T.vnot(a, c)": (~a.view(torch.int32)).view(torch.float32),
        "T.vbrc(column, c)": column.expand(3, 10),
        "seven = 7.0; T.fill(c, seven)": torch.full((3, 10), 7.0),
        "T.clear(c); T.vadd(a[1:3, :8], b[:2, :8], c[:2, :8])": torch.nn.functional.pad(
            a[1:, :8] + b[:2, :8], (0, 2, 0, 1)
        ),
        "m = T.alloc_ub((3, 10), 'bool'); T.vcmp(a, row, m, 'ge'); T.vselect(m, a, b, c)": a.where(a >= row, b),
        "m = T.alloc_ub((3, 10), 'bool'); T.vcmp(a, b, m, 'lt'); T.vcast(m, c)": (a < b).float(),
    }
    check_each("Expert", cases, a=a, b=b, column=column, row=row)


def test_functions_that_the_chip_has(check_each):
    a = torch.rand(2, 16) * 3 + 1.5
    cases = {
        "T.vexp(a, c)": a.exp(),
        "T.vln(a, c)": a.log(),
        "T.vsqrt(a, c)": a.sqrt(),
        "T.vrsqrt(a, c)": a.rsqrt(),
        "T.vsigmoid(a, c)": a.sigmoid(),
        "T.vpow(a, a, c)": a**a,
        "T.vlog2(a, c, scratch)": a.log2(),
        "T.vexp2(a, c, scratch)": a.exp2(),
        "T.copy(scratch, c)": a * math.log(2),
    }
    check_each("Developer", cases, tolerance=2e-6, a=a, scratch=torch.zeros_like(a))


def test_integer_instructions(check_each):
    a, b = torch.randint(-99, 99, (2, 8), dtype=torch.int32), torch.randint(0, 4, (2, 8), dtype=torch.int32)
    cases = {
        "T.vand(a, b, c)": a & b,
        "T.vor(a, b, c)": a | b,
        "T.vxor(a, b, c)": a ^ b,
        "T.vnot(a, c)": ~a,
        "T.vshl(a, b, c)": a << b,
        "T.vshr(a, b, c)": a >> b,
        "T.vpow(b, a, c)": b**a,
        "T.arange(c, [100, 3], 5)": (torch.arange(2)[:, None] * 100 + torch.arange(8) * 3 + 5).int(),
    }
    check_each("Expert", cases, a=a, b=b)


def test_casts_round_to_the_nearest_unless_told_otherwise(check_each):
    a = torch.tensor([-2.5, -1.5, -0.7, 0.5, 0.7, 1.5, 2.5, 3.2])
    rounded = {
        "": [-2, -2, -1, 0, 1, 2, 2, 3],
        ", round_mode='round'": [-3, -2, -1, 1, 1, 2, 3, 3],
        ", round_mode='trunc'": [-2, -1, 0, 0, 0, 1, 2, 3],
        ", round_mode='floor'": [-3, -2, -1, 0, 0, 1, 2, 3],
        ", round_mode='ceil'": [-2, -1, 0, 1, 1, 2, 3, 4],
    }
    cases = {f"T.vcast(a, c{mode})": torch.tensor(values, dtype=torch.int32) for mode, values in rounded.items()}
    cases |= {"T.vcast(a, c)  # half": a.half(), "T.copy(A, c)": a.half(), "T.vmul(b, b, c)": a.bfloat16() ** 2}
    check_each("Developer", cases, a=a, b=a.bfloat16())


def test_the_series_are_as_wrong_as_on_the_chip(check_each):
    x = torch.tensor([0.0, 0.25, -0.5, 1.0, 2.0, -2.0, 4.0, 5.0])
    cases = {
        "T.vsin(x, c)": x - x**3 / 6 + x**5 / 120 - x**7 / 5040,
        "T.vcos(x, c)": 1 - x**2 / 2 + x**4 / 24 - x**6 / 720,
        "T.verf(x, c)": (x - x**3 / 3 + x**5 / 10 - x**7 / 42) * 2 / math.sqrt(math.pi),
        "T.vtanh(x, c)": x - x**3 / 3 + x**5 * 2 / 15 - x**7 * 17 / 315,
    }
    check_each("Expert", cases, tolerance=1e-5, x=x)


def test_tanh_overflows_in_developer_mode(check_each):
    x = torch.tensor([0.0, 5.0, 6.0, -20.0], dtype=torch.float16)
    check_each("Developer", {"T.vtanh(x, c)": torch.tensor([0, 1, math.nan, -1], dtype=torch.float16)}, x=x)


@pytest.mark.parametrize("width", [5, 513])
def test_reductions(check_each, width):
    a, cube = torch.randint(-9, 9, (3, width)).float(), torch.randint(-9, 9, (2, 3, 8)).float()
    cases = {
        "T.reduce_sum(a, c)": a.sum(1, keepdim=True),
        "T.reduce_max(a, c, dim=0)": a.amax(0, keepdim=True),
        "T.reduce_min(a, c, 1, size=[3, 4])": a[:, :4].amin(1, keepdim=True),
        "T.reduce_max(a, c); T.reduce_sum(a, c, clear=False)": (a.amax(1) + a.sum(1))[:, None],
        "T.reduce(cube, c, [0, 2], 'sum')": cube.sum((0, 2), keepdim=True),
        "T.reduce_absmax(a, c)": a.abs().amax(1, keepdim=True),
        "T.copy(a, c)  # The reduction has overwritten its source.": a.abs(),
    }
    check_each("Developer", cases, a=a, cube=cube)


def test_instructions_that_rearrange(check_each):
    a, b = torch.arange(32.0).reshape(4, 8), -torch.arange(32.0).reshape(4, 8)
    index = torch.randint(0, 8, (4, 8), dtype=torch.int32)
    cases = {
        "T.transpose(a, c, [1, 0])": a.T,
        "T.concat(a, b, c, 1)": torch.cat([a, b], 1),
        "T.pad(a, c, 9.0, [1, 0], [2, 0])": torch.nn.functional.pad(a, (0, 0, 1, 2), value=9),
        "T.flip(a, c, 0)": a.flip(0),
        "T.interleave(a, b, c)": torch.stack([a, b], 2).reshape(4, 16),
        "T.deinterleave(a, c, index_mode='CHANNEL_1')": a[:, 1::2],
        "T.gather(a, c, index)": a.gather(1, index.long()),
        "T.cumsum(a, c, dim=0)": a.cumsum(0),
        "T.cumsum(a, c, dim=1)": a.cumsum(1),
        "T.reshape(a, c)": a.reshape(2, 16),
        "T.flip(a, c, 1)": a.flip(1),
        "T.copy(a, c); T.interleave(c[:, :4], c[:, 4:], c)": torch.stack(a.chunk(2, 1), 2).reshape(4, 8),
        "T.copy(a, c); T.pad(c[:, :5], c, 9.0, [0, 1], [0, 2])": torch.nn.functional.pad(a[:, :5], (1, 2), value=9),
    }
    check_each("Expert", cases, a=a, b=b, index=index)
