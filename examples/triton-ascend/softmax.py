"""Softmax over rows that fit one block. The padding is loaded as -inf, so that it adds nothing to the sum."""

import torch
import triton
import triton.language as tl


@triton.jit
def softmax_kernel(x_ptr, out_ptr, rows, cols, ROWS: tl.constexpr, COLS: tl.constexpr):
    row = tl.program_id(0) * ROWS + tl.arange(0, ROWS)[:, None]
    col = tl.arange(0, COLS)[None, :]
    mask = (row < rows) & (col < cols)
    x = tl.load(x_ptr + row * cols + col, mask=mask, other=-float("inf")).to(tl.float32)
    powers = tl.exp(x - tl.max(x, axis=1, keep_dims=True))
    tl.store(out_ptr + row * cols + col, powers / tl.sum(powers, axis=1, keep_dims=True), mask=mask)


def softmax(x):
    out = torch.empty_like(x)
    rows, cols = x.shape
    width = triton.next_power_of_2(cols)
    height = max(8192 // width, 1)
    softmax_kernel[(triton.cdiv(rows, height),)](x, out, rows, cols, ROWS=height, COLS=width)
    return out


if __name__ == "__main__":
    x = torch.randn(301, 781, device=triton.runtime.driver.active.get_active_torch_device())
    torch.testing.assert_close(softmax(x), x.softmax(1))
    print("softmax agrees with torch")
