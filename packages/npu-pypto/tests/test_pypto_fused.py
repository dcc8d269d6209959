"""The fused vector instructions, with what they leave in their sources, and the vector mask."""

import pytest
import torch

import pypto_pro.language as pl


@pytest.fixture
def xyz():
    return torch.randn(3, 4, 32, generator=torch.Generator().manual_seed(0))


def test_each_step_of_a_fused_instruction_rounds_and_goes_through_lhs(xyz, on_tiles):
    def step(first, second, third, a, b, c, y):
        pl.add_relu(first, a, y)
        pl.mul_add_dst(second, b, y)
        pl.fused_mul_add(third, c, y)

    x, y, z = xyz.half()
    expected = [(x + y).relu(), x * y + z, z * x + y, x + y, x * y, x, y]
    torch.testing.assert_close(on_tiles(step, z, z, z, x, x, x, y), expected, rtol=0, atol=0)


def test_addc_rounds_twice_and_may_replace_its_last_source(xyz, on_tiles):
    x, y, z = xyz.half()
    assert torch.equal(on_tiles(lambda a, b, c: pl.addc(c, a, b, c), x, y, z)[2], x + y + z)


def test_fused_casts(xyz, on_tiles):
    def step(first, second, third, a, b, c, y):
        pl.add_relu_cast(first, a, y, target_type=pl.DT_FP16, mode=pl.RoundMode.CAST_RINT)
        pl.sub_relu_cast(second, b, y, target_type=pl.DT_INT32, mode=pl.RoundMode.CAST_CEIL)
        pl.mul_cast(third, c, y, target_type=pl.DT_INT32, mode=pl.RoundMode.CAST_FLOOR)

    x, y, z = xyz
    expected = [(x + y).relu().half(), (x - y).relu().ceil().int(), (x * y).floor().int()]
    torch.testing.assert_close(on_tiles(step, z.half(), z.int(), z.int(), x, x, x, y)[:3], expected, rtol=0, atol=0)


def test_partial_instructions_pass_on_the_source_that_reaches_further(xyz, on_tiles):
    def step(first, second, third, a, b):
        pl.set_validshape(a, [3, 10])
        pl.partmax(first, a, b)
        pl.partmin(second, b, a)
        pl.partmul(third, a, b)

    x, y, z = xyz
    both = (torch.arange(4)[:, None] < 3) & (torch.arange(32) < 10)
    expected = [each.where(both, y) for each in (x.maximum(y), x.minimum(y), x * y)]
    torch.testing.assert_close(on_tiles(step, z, z, z, x, y)[:3], expected, rtol=0, atol=0)


def test_instructions_on_tiles_ignore_the_vector_mask(xyz, on_tiles):
    def step(counted, masked, a, b):
        pl.set_mask_count()
        pl.set_vec_mask(0, 5)
        pl.add(counted, a, b)
        pl.set_mask_norm()
        pl.set_vec_mask(0, 0)
        pl.sub(masked, a, b)
        pl.reset_mask()

    x, y, z = xyz
    torch.testing.assert_close(on_tiles(step, z, z, x, y)[:2], [x + y, x - y], rtol=0, atol=0)
