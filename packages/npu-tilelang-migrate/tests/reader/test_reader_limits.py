"""Kernels past the reader's limits are refused at a line, and large ones within them are read."""

import runpy
import textwrap

import pytest

from npu_core.errors import NpuError
from npu_tilelang_migrate import dialects
from npu_tilelang_migrate import model as m
from npu_tilelang_migrate.lowering import Request
from npu_tilelang_migrate.reader.kernel import read
from npu_tilelang_migrate.standin import language as T

HEAD = """import itertools
@T.macro
def twice(x):
    return x + x
@T.macro
def forever(x):
    forever(x)
@T.prim_func
def main(A: T.Tensor((64,), "int32")):
    with T.Kernel(1, is_npu=True) as (cid, _):
"""


@pytest.fixture
def model_of(tmp_path):
    def model_of(body, dialect="gpu"):
        (path := tmp_path / "kernel.py").write_text(HEAD + textwrap.indent(body, 8 * " "))
        return read(runpy.run_path(str(path), {"T": T})["main"].source, dialect)

    return model_of


TOO_LARGE = {
    "bytes in the source": f"A[0] = 1  # {'x' * 2**20}\nA[1] = 1",
    "blocks inside each other": "".join(f"{' ' * depth}if cid > {depth}:\n" for depth in range(60)) + " " * 60 + "pass",
    "macros inside each other": "forever(1)",
    "levels in one expression": "A[0] = sum(A[i] for i in range(5000))",
    "operations in one expression": f"A[0] = {'twice(' * 40}cid{')' * 40}",
    "statements after unrolling": "for i in itertools.count():\n    A[0] = 1",
    "steps of Python": "sum(1 for i in itertools.count())",
    "elements or bits": "A[0] = 10 ** 10 ** 10",
    "bits in a compile-time value": "A[0] = sum(range(10**15))",
    "in a compile-time value": "A[0] = len([0] * 10**12)",
    "nested too deeply": "f = lambda f: f(f)\nf(f)",
}


@pytest.mark.parametrize("words", TOO_LARGE)
def test_a_kernel_past_a_limit_is_refused(model_of, words):
    with pytest.raises(NpuError) as caught:
        model_of(TOO_LARGE[words])
    found = caught.value.diagnostic
    assert found.kind == "TOO_LARGE" and words in found.message
    assert found.location.file.endswith("kernel.py")


def test_thousands_of_unrolled_statements_are_read(model_of):
    kernel = model_of("for i in list(range(4096)):\n    A[i % 64] = i")
    assert [store.value for store in m.find(kernel.body, m.Store)] == list(range(4096))


def test_variables_that_double_do_not_double_the_work(model_of):
    doubling = "x = x + x\n" * 60
    loop = "for i in T.Parallel(4):\n" + textwrap.indent(f"x = i\n{doubling}ub[i] = ub[x % 4]", "    ")
    kernel = model_of(f"ub = T.alloc_ub((4,), 'int32')\nx = cid\n{doubling}T.copy(A[x : x + 4], ub)\n{loop}", "npuir")
    assert next(m.find(kernel.body, m.Region)).shape == (4,)
    assert len(dialects.package("npuir").lower(kernel, Request()).kernels) == 1
