"""Layer norm with its gradient. Each program of the backward kernel sums its rows' share of the weights' gradient."""

import torch
import triton
import triton.language as tl

PROGRAMS = 32
TILE = 4096


@triton.jit
def first_and_last_row(rows):
    share = tl.cdiv(rows, tl.num_programs(0))
    return tl.program_id(0) * share, min((tl.program_id(0) + 1) * share, rows)


@triton.jit
def forward_kernel(
    x_ptr, weight_ptr, bias_ptr, y_ptr, mean_ptr, rstd_ptr, rows, cols, eps, ROWS: tl.constexpr, COLS: tl.constexpr
):
    col = tl.arange(0, COLS)[None, :]
    weight = tl.load(weight_ptr + col, mask=col < cols)
    bias = tl.load(bias_ptr + col, mask=col < cols)
    first, last = first_and_last_row(rows)
    for start in range(first, last, ROWS):
        row = start + tl.arange(0, ROWS)[:, None]
        at, mask = row * cols + col, (row < last) & (col < cols)
        x = tl.load(x_ptr + at, mask=mask, other=0.0)
        mean = tl.sum(x, axis=1, keep_dims=True) / cols
        centred = tl.where(col < cols, x - mean, 0.0)
        rstd = tl.rsqrt(tl.sum(centred * centred, axis=1, keep_dims=True) / cols + eps)
        tl.store(y_ptr + at, centred * rstd * weight + bias, mask=mask)
        tl.store(mean_ptr + row, mean, mask=row < last)
        tl.store(rstd_ptr + row, rstd, mask=row < last)


@triton.jit
def backward_kernel(
    dy_ptr, x_ptr, weight_ptr, mean_ptr, rstd_ptr, dx_ptr, sums_ptr, rows, cols, ROWS: tl.constexpr, COLS: tl.constexpr
):
    col = tl.arange(0, COLS)[None, :]
    weight = tl.load(weight_ptr + col, mask=col < cols, other=0.0)
    dweight = tl.zeros([1, COLS], tl.float32)
    dbias = tl.zeros([1, COLS], tl.float32)
    first, last = first_and_last_row(rows)
    for start in range(first, last, ROWS):
        row = start + tl.arange(0, ROWS)[:, None]
        at, mask = row * cols + col, (row < last) & (col < cols)
        mean = tl.load(mean_ptr + row, mask=row < last, other=0.0)
        rstd = tl.load(rstd_ptr + row, mask=row < last, other=0.0)
        dy = tl.load(dy_ptr + at, mask=mask, other=0.0)
        normed = (tl.load(x_ptr + at, mask=mask, other=0.0) - mean) * rstd
        slope = tl.sum(dy * weight * normed, axis=1, keep_dims=True) / cols
        shift = tl.sum(dy * weight, axis=1, keep_dims=True) / cols
        tl.store(dx_ptr + at, (dy * weight - normed * slope - shift) * rstd, mask=mask)
        dweight += tl.sum(dy * normed, axis=0, keep_dims=True)
        dbias += tl.sum(dy, axis=0, keep_dims=True)
    tl.atomic_add(sums_ptr + col, dweight, mask=col < cols)
    tl.atomic_add(sums_ptr + cols + col, dbias, mask=col < cols)


def tile_for(cols):
    width = triton.next_power_of_2(cols)
    return max(TILE // width, 1), width


class LayerNorm(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, weight, bias, eps):
        rows, cols = x.shape
        y, mean, rstd = torch.empty_like(x), x.new_empty(rows), x.new_empty(rows)
        forward_kernel[(PROGRAMS,)](x, weight, bias, y, mean, rstd, rows, cols, eps, *tile_for(cols))
        ctx.save_for_backward(x, weight, mean, rstd)
        return y

    @staticmethod
    def backward(ctx, dy):
        x, weight, mean, rstd = ctx.saved_tensors
        rows, cols = x.shape
        dx, sums = torch.empty_like(x), x.new_zeros(2, cols)
        backward_kernel[(PROGRAMS,)](dy.contiguous(), x, weight, mean, rstd, dx, sums, rows, cols, *tile_for(cols))
        return dx, *sums, None


def layer_norm(x, weight, bias, eps=1e-5):
    return LayerNorm.apply(x, weight, bias, eps)


if __name__ == "__main__":
    device = triton.runtime.driver.active.get_active_torch_device()
    inputs = [torch.randn(shape, device=device, requires_grad=True) for shape in ((200, 1000), (1000,), (1000,))]
    dy = torch.randn(200, 1000, device=device)
    y, expected = layer_norm(*inputs), torch.nn.functional.layer_norm(inputs[0], (1000,), *inputs[1:])
    torch.testing.assert_close(y, expected)
    gradients = (torch.autograd.grad(result, inputs, dy) for result in (y, expected))
    torch.testing.assert_close(*gradients, atol=1e-4, rtol=1e-4)
    print("layer norm and its gradient agree with torch")
