"""Causal flash attention with block pointers. A program keeps a block of queries, and goes through the keys."""

import torch
import triton
import triton.language as tl


@triton.jit
def window(ptr, length, start, ROWS: tl.constexpr, DIM: tl.constexpr):
    head = ptr + tl.program_id(1) * length * DIM
    return tl.make_block_ptr(head, (length, DIM), (DIM, 1), (start, 0), (ROWS, DIM), (1, 0))


@triton.jit
def attention_kernel(q_ptr, k_ptr, v_ptr, out_ptr, length, scale, BLOCK: tl.constexpr, DIM: tl.constexpr):
    first = tl.program_id(0) * BLOCK
    q = tl.load(window(q_ptr, length, first, BLOCK, DIM), boundary_check=(0,), padding_option="zero")
    peak = tl.full([BLOCK], -float("inf"), tl.float32)
    total = tl.zeros([BLOCK], tl.float32)
    sums = tl.zeros([BLOCK, DIM], tl.float32)
    for start in range(0, first + 1, BLOCK):
        k = tl.load(window(k_ptr, length, start, BLOCK, DIM), boundary_check=(0,), padding_option="zero")
        v = tl.load(window(v_ptr, length, start, BLOCK, DIM), boundary_check=(0,), padding_option="zero")
        scores = tl.dot(q, k.T, input_precision="ieee") * scale
        if start == first:
            index = tl.arange(0, BLOCK)
            scores = tl.where(index[:, None] >= index[None, :], scores, -float("inf"))
        new_peak = tl.maximum(peak, tl.max(scores, axis=1))
        weights = tl.exp(scores - new_peak[:, None])
        decay = tl.exp(peak - new_peak)
        total = total * decay + tl.sum(weights, axis=1)
        sums = sums * decay[:, None] + tl.dot(weights.to(v.dtype), v, input_precision="ieee")
        peak = new_peak
    result = (sums / total[:, None]).to(out_ptr.dtype.element_ty)
    tl.store(window(out_ptr, length, first, BLOCK, DIM), result, boundary_check=(0,))


def attention(q, k, v):
    batch, heads, length, dim = q.shape
    out = torch.empty_like(q)
    attention_kernel[(triton.cdiv(length, 64), batch * heads)](q, k, v, out, length, dim**-0.5, BLOCK=64, DIM=dim)
    return out


if __name__ == "__main__":
    q, k, v = torch.randn(3, 2, 3, 200, 64, device=triton.runtime.driver.active.get_active_torch_device()).half()
    expected = torch.nn.functional.scaled_dot_product_attention(q.float(), k.float(), v.float(), is_causal=True)
    torch.testing.assert_close(attention(q, k, v).float(), expected, atol=2e-3, rtol=2e-3)
    print("attention agrees with torch")
