"""Adds two vectors of any length. Each program takes one block, and a mask guards the last."""

import torch
import triton
import triton.language as tl


@triton.jit
def add_kernel(x_ptr, y_ptr, out_ptr, n, BLOCK: tl.constexpr):
    offsets = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    mask = offsets < n
    x = tl.load(x_ptr + offsets, mask=mask)
    y = tl.load(y_ptr + offsets, mask=mask)
    tl.store(out_ptr + offsets, x + y, mask=mask)


def add(x, y):
    out = torch.empty_like(x)
    add_kernel[(triton.cdiv(x.numel(), 8192),)](x, y, out, x.numel(), BLOCK=8192)
    return out


if __name__ == "__main__":
    device = triton.runtime.driver.active.get_active_torch_device()
    x, y = torch.randn(2, 100_003, device=device)
    torch.testing.assert_close(add(x, y), x + y)
    print("add agrees with torch")
