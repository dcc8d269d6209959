"""Layer norm with its gradient. Each program of the backward kernel sums its rows' share of the weights' gradient."""

import torch
import triton
import triton.language as tl

PROGRAMS = 32


@triton.jit
def forward_kernel(x_ptr, weight_ptr, bias_ptr, y_ptr, mean_ptr, rstd_ptr, rows, cols, eps, COLS: tl.constexpr):
    col = tl.arange(0, COLS)
    mask = col < cols
    weight = tl.load(weight_ptr + col, mask=mask)
    bias = tl.load(bias_ptr + col, mask=mask)
    for row in range(tl.program_id(0), rows, tl.num_programs(0)):
        x = tl.load(x_ptr + row * cols + col, mask=mask, other=0.0)
        mean = tl.sum(x) / cols
        centred = tl.where(mask, x - mean, 0.0)
        rstd = tl.rsqrt(tl.sum(centred * centred) / cols + eps)
        tl.store(y_ptr + row * cols + col, centred * rstd * weight + bias, mask=mask)
        tl.store(mean_ptr + row, mean)
        tl.store(rstd_ptr + row, rstd)


@triton.jit
def backward_kernel(
    dy_ptr, x_ptr, weight_ptr, mean_ptr, rstd_ptr, dx_ptr, dweight_ptr, dbias_ptr, rows, cols, COLS: tl.constexpr
):
    col = tl.arange(0, COLS)
    mask = col < cols
    weight = tl.load(weight_ptr + col, mask=mask, other=0.0)
    dweight = tl.zeros([COLS], tl.float32)
    dbias = tl.zeros([COLS], tl.float32)
    for row in range(tl.program_id(0), rows, tl.num_programs(0)):
        dy = tl.load(dy_ptr + row * cols + col, mask=mask, other=0.0)
        x = tl.load(x_ptr + row * cols + col, mask=mask, other=0.0)
        rstd = tl.load(rstd_ptr + row)
        normed = (x - tl.load(mean_ptr + row)) * rstd
        scaled = dy * weight
        correction = normed * (tl.sum(scaled * normed) / cols) + tl.sum(scaled) / cols
        tl.store(dx_ptr + row * cols + col, (scaled - correction) * rstd, mask=mask)
        dweight += dy * normed
        dbias += dy
    tl.atomic_add(dweight_ptr + col, dweight, mask=mask)
    tl.atomic_add(dbias_ptr + col, dbias, mask=mask)


class LayerNorm(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, weight, bias, eps):
        rows, cols = x.shape
        y, mean, rstd = torch.empty_like(x), x.new_empty(rows), x.new_empty(rows)
        forward_kernel[(PROGRAMS,)](x, weight, bias, y, mean, rstd, rows, cols, eps, triton.next_power_of_2(cols))
        ctx.save_for_backward(x, weight, mean, rstd)
        return y

    @staticmethod
    def backward(ctx, dy):
        x, weight, mean, rstd = ctx.saved_tensors
        rows, cols = x.shape
        gradients = torch.empty_like(x), torch.zeros_like(weight), torch.zeros_like(weight)
        width = triton.next_power_of_2(cols)
        backward_kernel[(PROGRAMS,)](dy.contiguous(), x, weight, mean, rstd, *gradients, rows, cols, width)
        return *gradients, None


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
