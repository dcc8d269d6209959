"""A matrix product of any sizes. The autotuner takes the first configuration that fits, and `npu tune` ranks them."""

import torch
import triton
import triton.language as tl


@triton.autotune(
    configs=[
        triton.Config({"BLOCK_M": 128, "BLOCK_N": 128, "BLOCK_K": 64}),
        triton.Config({"BLOCK_M": 64, "BLOCK_N": 64, "BLOCK_K": 64}),
    ],
    key=["M", "N", "K"],
)
@triton.jit
def matmul_kernel(a_ptr, b_ptr, c_ptr, M, N, K, BLOCK_M: tl.constexpr, BLOCK_N: tl.constexpr, BLOCK_K: tl.constexpr):
    row = tl.program_id(1) * BLOCK_M + tl.arange(0, BLOCK_M)[:, None]
    col = tl.program_id(0) * BLOCK_N + tl.arange(0, BLOCK_N)[None, :]
    depth = tl.arange(0, BLOCK_K)
    a_ptrs = a_ptr + row * K + depth[None, :]
    b_ptrs = b_ptr + depth[:, None] * N + col
    sums = tl.zeros([BLOCK_M, BLOCK_N], tl.float32)
    for start in range(0, K, BLOCK_K):
        a = tl.load(a_ptrs, mask=(row < M) & (depth[None, :] < K - start), other=0.0)
        b = tl.load(b_ptrs, mask=(depth[:, None] < K - start) & (col < N), other=0.0)
        sums = tl.dot(a, b, sums, input_precision="ieee")
        a_ptrs += BLOCK_K
        b_ptrs += BLOCK_K * N
    tl.store(c_ptr + row * N + col, sums, mask=(row < M) & (col < N))


def matmul(a, b):
    (M, K), N = a.shape, b.shape[1]
    c = a.new_empty(M, N)
    matmul_kernel[lambda meta: (triton.cdiv(N, meta["BLOCK_N"]), triton.cdiv(M, meta["BLOCK_M"]))](a, b, c, M, N, K)
    return c


if __name__ == "__main__":
    device = triton.runtime.driver.active.get_active_torch_device()
    a, b = torch.randn(300, 500, device=device).half(), torch.randn(500, 260, device=device).half()
    torch.testing.assert_close(matmul(a, b), (a.float() @ b.float()).half(), atol=1e-3, rtol=1e-3)
    print("matmul agrees with torch")
