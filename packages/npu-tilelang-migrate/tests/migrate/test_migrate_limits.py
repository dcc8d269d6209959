"""The migrator's work does not grow exponentially with a kernel's numbers or nests."""

import pytest

KERNEL = """
import tilelang
import tilelang.language as T

@tilelang.jit
def make():
    @T.prim_func
    def main(A: T.Tensor((8,), "float32"), a: T.int32):
        with T.Kernel(1, threads=32) as bx:
            {}
    return main
"""


def test_a_product_of_many_sums_is_refused_at_its_line(port):
    factor = " + ".join(f"a // {divisor}" for divisor in range(2, 32))
    (kernel,) = port(KERNEL.format(f"A[{' * '.join([f'({factor})'] * 12)}] = 1.0")).kernels
    assert "multiplied out" in kernel.refusal.message
    assert kernel.refusal.location.line == 10


@pytest.mark.parametrize("shift", ["<<", ">>"])
def test_a_huge_shift_is_refused_at_its_line(port, shift):
    (kernel,) = port(KERNEL.format(f"A[a {shift} 10**15] = 1.0")).kernels
    assert "shifted by" in kernel.refusal.message
    assert kernel.refusal.location.line == 10


def test_a_deep_nest_of_loops_is_ported(port):
    ported = port(KERNEL.format("for i in T.grid(*[a] * 40): A[0] += 1.0"))
    assert ported.text.count("T.serial(") == 40
