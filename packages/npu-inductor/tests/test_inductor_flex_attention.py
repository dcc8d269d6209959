"""`flex_attention` on the npu, against attention that is written out on the CPU."""

import pytest
import torch
from torch.nn.attention.flex_attention import create_block_mask, flex_attention

LENGTH = 20
DOCUMENTS = torch.arange(LENGTH) // 7


def written_out(query, key, value, slopes):
    rows, columns = torch.arange(LENGTH)[:, None], torch.arange(LENGTH)
    is_seen = (rows >= columns) & (DOCUMENTS[rows] == DOCUMENTS[columns])
    bias = (slopes[:, None, None] * (columns - rows)).masked_fill(~is_seen, -torch.inf)
    return (query @ key.mT / 4 + bias).softmax(-1) @ value


@pytest.mark.filterwarnings("ignore:flex_attention called without")
@pytest.mark.parametrize(
    ("is_compiled", "has_autocast"), [(False, False), (False, True), pytest.param(True, False, marks=pytest.mark.slow)]
)
def test_a_block_mask_and_a_learned_bias_give_the_cpus_results_and_gradients(is_compiled, has_autocast):
    shapes = (2, 4, LENGTH, 16), (2, 1, LENGTH, 16), (2, 1, LENGTH, 16), (4,)
    on_cpu = [torch.rand(shape, requires_grad=True) for shape in shapes]
    on_npu = [tensor.detach().npu().requires_grad_() for tensor in on_cpu]
    documents = DOCUMENTS.npu()
    mask = create_block_mask(lambda b, h, i, j: (i >= j) & (documents[i] == documents[j]), None, None, LENGTH, LENGTH)

    def attend(query, key, value, slopes):
        return flex_attention(query, key, value, lambda s, b, h, i, j: s + slopes[h] * (j - i), mask, enable_gqa=True)

    with torch.autocast("npu", enabled=has_autocast):
        found = (torch.compile(attend, fullgraph=True) if is_compiled else attend)(*on_npu)
        found_gradients = torch.autograd.grad(found.float().sin().sum(), on_npu)
    expected = written_out(*on_cpu)
    expected_gradients = torch.autograd.grad(expected.sin().sum(), on_cpu)
    assert found.dtype is (torch.float16 if has_autocast else torch.float32)
    tolerance = 2e-2 if has_autocast else 1e-4
    for ours, theirs in zip((found, *found_gradients), (expected, *expected_gradients), strict=True):
        torch.testing.assert_close(ours.cpu().float(), theirs, rtol=tolerance, atol=tolerance)
