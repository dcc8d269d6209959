"""Ports that were made without any size give torch's results at ragged sizes, under the sanitizer."""

from pathlib import Path

import pytest
import torch
import torch.nn.functional as F

from npu_tilelang_migrate.lint.engine import lint_text

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def ported(port):
    return port(Path(__file__).with_name("gpu_kinds.py").read_text())


@pytest.fixture(scope="module")
def kinds(ported, load):
    return load(ported.text)


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


def close(got, expected, tolerance=1e-4):
    torch.testing.assert_close(got.cpu().float(), expected.float(), rtol=tolerance, atol=tolerance)


def test_all_are_ported_and_only_gathers_flips_and_transposes_are_slow(ported):
    assert [kernel.refusal.render() for kernel in ported.kernels if kernel.refusal] == []
    notes = {(kernel.name, "one by one" in note.message) for kernel in ported.kernels for note in kernel.notes}
    assert notes == {
        ("histogram", True),
        ("causal_attention", False),
        ("shifted_difference", True),
        ("suffix_sums", False),
        ("suffix_sums", True),
    }
    assert [found.render() for found in lint_text(ported.text) if found.severity == "error"] == []


def test_a_flat_index_that_is_taken_apart_becomes_rows_and_columns(kinds):
    x, bias = torch.randn(37, 150).bfloat16() * 3, torch.randn(150)
    close(kinds.gelu_by_thread(37, 150)(x.npu(), bias.npu()), F.gelu(x + bias).bfloat16(), 1e-2)


def test_functions_are_accurate_far_from_zero(kinds):
    x = torch.randn(21, 50) * 40
    expected = torch.where(x > 0, x.sin() + x.tanh(), torch.where(x > -20, x.cos() * x.floor(), x.int() // 7))
    close(kinds.waves_by_block(21, 50)(x.npu()), expected, 1e-5)


@pytest.mark.parametrize(("low", "dtype"), [(-0.5, torch.float32), (None, torch.float16)])
def test_flags_dtypes_and_numbers_stay_arguments(kinds, low, dtype):
    x = torch.randn(5003, dtype=dtype)
    scaled = (x.float() * 1.5).clamp(min=-100 if low is None else low)
    kinds.scale_in_place(low, 2.5, low is not None, str(dtype).removeprefix("torch."))(got := x.npu(), 1.5)
    close(got, torch.where(scaled > 1, 2.5, scaled), 1e-3)


def test_a_dtype_that_the_port_does_not_cover_is_an_error(kinds):
    with pytest.raises(AssertionError, match="dtype must be float16, bfloat16 or float32"):
        kinds.scale_in_place(0, 1, True, "int32")


def test_integers_round_down_in_a_loop_that_strides_over_the_grid(kinds):
    a, b = torch.randint(-99, 99, (1001,), dtype=torch.int32), torch.randint(-40, 40, (1001,), dtype=torch.int8)
    assert torch.equal(kinds.grid_stride_add(1001)(a.npu(), b.npu()).cpu(), (a % 5 + b * 3 + torch.arange(1001)).int())


def test_reads_past_either_edge_are_zeros(kinds):
    x = torch.randn(70, 45)
    close(kinds.shifted_difference(70, 45)(x.npu()), (F.pad(x[1:], (0, 0, 0, 1)) - F.pad(x[:, :-1], (1, 0))).T)


def test_a_masked_store_leaves_the_other_elements(kinds):
    x, y = torch.randn(2, 50, 70).half()
    kinds.lower_triangle(50, 70)(x.npu(), got := y.npu())
    assert torch.equal(got.cpu(), x.tril() + y.triu(1))


def test_rows_are_gathered_and_one_that_does_not_exist_is_zero(kinds):
    table, ids = torch.randn(20, 40).half(), torch.tensor([3, -1, 19, 20, 3] * 21, dtype=torch.int32)
    expected = table[ids.clamp(0, 19)] * ((ids >= 0) & (ids < 20))[:, None]
    assert torch.equal(kinds.embedding(20, 40, 105)(table.npu(), ids.npu()).cpu(), expected)


@pytest.mark.parametrize("shape", [(133, 200), (3, 30011)])
def test_a_row_is_normalised_whether_it_fits_or_not(kinds, shape):
    x, w = torch.randn(shape) + 2, torch.randn(shape[1])
    y, sums = kinds.layer_norm(x.npu(), w.npu())
    close(y, F.layer_norm(x, w.shape, w))
    close(sums, x.sum(1))


def test_a_threads_loops_over_a_dynamic_row_become_reductions(kinds):
    for x in (torch.randn(70, 33) - 200, torch.randn(70, 4500)):
        close(kinds.log_softmax_by_thread(70)(x.npu()), x.log_softmax(1))


def test_the_zeros_that_the_gpu_reads_enter_a_reduction_as_they_do_there(kinds):
    x = -torch.rand(19, 100).half() - 1
    x[3, 99] = 4
    assert torch.equal(kinds.row_peak_with_zeros(19, 100)(x.npu()).cpu(), x.amax(1).clamp(min=0))


def test_threads_add_up_through_shared_memory(kinds):
    x = torch.randn(5, 300)
    close(kinds.row_sum_by_tree(5, 300)(x.npu()), x.sum(1))


def test_atomics_count_only_the_threads_that_make_them(kinds):
    a, b = torch.randn(2, 1000)
    kinds.dot_by_atomics(1000)(a.npu(), b.npu(), total := torch.ones(1).npu())
    close(total, (a @ b + 1001)[None])
    ids = torch.randint(0, 9, (150,), dtype=torch.int32)
    kinds.histogram(150, 9)(ids.npu(), counts := torch.zeros(9).npu())
    close(counts, ids.bincount(minlength=9))


def test_a_reversed_scan(kinds):
    x = torch.randn(9, 50)
    close(kinds.suffix_sums(9, 50)(x.npu()), x.flip(1).cumsum(1).flip(1))


@pytest.mark.parametrize("turned", [False, True])
def test_a_gemm_whose_blocks_are_too_large_has_no_compare_behind_it(kinds, turned):
    a, b = torch.randn(2, 150, 100).bfloat16(), torch.randn(100, 300).bfloat16()
    got = kinds.batched_leaky_gemm(2, 150, 300, 100, turned)((a.mT.contiguous() if turned else a).npu(), b.npu())
    close(got, F.leaky_relu(a.float() @ b.float(), 0.1))


def test_flash_attention(kinds):
    q, k, v = torch.randn(3, 150, 32).half()
    expected = F.scaled_dot_product_attention(q.float()[None], k.float()[None], v.float()[None], is_causal=True)[0]
    close(kinds.causal_attention(150, 32)(q.npu(), k.npu(), v.npu()), expected, 3e-3)


def test_a_long_row_goes_in_chunks_although_its_source_is_overwritten(kinds):
    x, residual = torch.randn(2, 3, 20001).half()
    total = x.float() + residual
    close(kinds.add_layer_norm(3, 20001)(x.npu(), kept := residual.npu()), F.layer_norm(total, (20001,)), 2e-3)
    assert torch.equal(kept.cpu(), total.half())


def test_integers_are_worked_out_in_the_width_that_they_are_cast_to(kinds):
    a, b, at = torch.randint(1 - 2**31, 2**31, (300,)), torch.randint(2**33, (300,)), torch.arange(300)
    hashed = at * 1103515245
    wide = [a * a + 1, a * 4097, b.int() + 1, a * a, hashed + 12345, at**4]
    wrapped = [(a.int() << 28) >> 28, hashed.int() >> 8, (hashed + 12345).int() >> 16, a > 0]
    got = kinds.wide_integers(300)(a.int().npu(), b.npu()).cpu()
    assert [row for row, expected in enumerate(wide + wrapped) if not torch.equal(got[row], expected.long())] == []
