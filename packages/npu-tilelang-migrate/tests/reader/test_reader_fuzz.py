"""A damaged kernel of any dialect builds, or gives a diagnostic at one of its lines."""

import ast

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from npu_core import pipeline
from npu_core.errors import NpuError
from npu_tilelang_migrate import dialects
from npu_tilelang_migrate.dialects.lowering import CompileRequest
from npu_tilelang_migrate.reader.kernel import read
from npu_tilelang_migrate.reader.source import Source
from npu_tilelang_migrate.standin import language as T

SIGNATURE = 'def main(A: T.Tensor((M, 32), "float16"), C: T.Tensor((M, 32), "float32"), scale: T.float32):'
KERNELS = {
    "npuir": """
    with T.Kernel(T.ceildiv(M, 16), is_npu=True) as (cid, vid):
        a, b = T.alloc_shared((16, 32), "float16"), T.alloc_shared((32, 32), "float16")
        c, top = T.alloc_fragment((16, 32), "float32"), T.alloc_shared((16, 1), "float32")
        turned, mask = T.alloc_ub((32, 16), "float32"), T.alloc_ub((16, 32), "bool")
        rows = T.min(16, M - cid * 16)
        for k in T.Pipelined(2, num_stages=2):
            T.copy(A[cid * 16, 0], a, size=[rows, 32])
            T.copy(A[0:32, :], b)
            T.gemm(a, b, c, initC=k == 0, b_transpose=True)
        T.reduce_max(c, top, dim=1)
        T.vcmp(c, top, mask, "lt")
        T.vselect(mask, c, top, c)
        T.reshape(c, turned)
        T.cumsum(turned, dim=0)
        for i, j in T.Parallel(16, 32):
            c[i, j] = T.exp(c[i, j] - top[i, 0]) * scale
        with T.rs("PIPE_V"):
            T.vadd(c, turned[0, 1], c)
            T.pipe_barrier("PIPE_V")
        if cid % 2 == 0:
            T.atomic_add(C[cid * 16, 0], c, [rows, 32])
    """,
    "atree": """
    with T.Kernel(M // 32, is_npu=True) as (cid, vid):
        a, product = T.alloc_L1((32, 32), "float16"), T.alloc_L0C((32, 32), "float32")
        c, top = T.alloc_ub((16, 32), "float32"), T.alloc_ub((16,), "float32")
        bits, count = T.alloc_ub((64,), "uint8"), T.alloc_var("int32", init=0)
        T.annotate_address({c: 0, top: 2048})
        with T.Scope("C"):
            T.copy(A[cid * 32, 0], a)
            T.gemm_v0(a, a, product, init=True)
            T.copy(product, C[cid * 32 : cid * 32 + 32, :])
            T.set_cross_flag("FIX", 0)
        with T.Scope("V"):
            T.wait_cross_flag(0)
            T.copy(C[cid * 32 + vid * 16, 0], c, pad_value=1)
            T.reduce_max(c, top, dim=-1)
            while count < 16:
                T.tile.sub(c[count, :], c[count, :], top[count])
                count += 1
            T.tile.compare(bits, c, scale, "GT")
            T.tile.select(c, bits, c, 0.0, "VSEL_TENSOR_SCALAR_MODE")
            T.tile.topk(top, c, 8, 512)
            T.printf("%d\\n", count)
            T.copy(c, C[cid * 32 + vid * 16, 0])
    """,
    "gpu": """
    def halved(x):
        return x * 0.5 if M > 1 else x

    with T.Kernel(T.ceildiv(M, 16), 1, threads=32) as (bx, by):
        a, c = T.alloc_shared((16, 32), "float16"), T.alloc_fragment((16, 16), "float32")
        total, t = T.alloc_fragment((16,), "float32"), T.get_thread_binding()
        T.clear(c)
        T.copy(A[bx * 16, 0], a)
        T.gemm(a, a, c, transpose_B=True)
        for weight in [w + 1 for w in (1, 2)]:
            for i, j in T.Parallel(16, 16):
                c[i, j] = T.if_then_else(i >= j and j != 3, halved(c[i, j]) * weight, -T.infinity("float32"))
        T.reduce_sum(c, total, dim=1)
        T.copy(c, C[bx * 16 : bx * 16 + 16, 0:16])
        T.sync_threads()
        for k in T.serial(t, 32, 8):
            if k > 30:
                break
            T.atomic_add(C[0, k], scale)
    """,
}
ODD_VALUES = """
0; 1; -1; 3; 2**31; 2**70; 10**10**10; 0.5; 1e400; True; None; ...; ""; "int8"; "bool"; (); []; [1, 0]; [0] * 10**12; {}
T; T.tile; T.int64; T.int32(); T.symbolic("n"); T.serial(4); A; A[0, 0]; C[:, 1]; C[5:2, :]; scale; M // 0; missing
lambda: 1; range(10**15); (x for x in A); T.alloc_var("float32"); T.alloc_shared((), "float32"); T.Kernel(1)
[[0] * 10**4] * 10**4; [1] * 10**3; f"{1:>{10**15}}"; "%*d" % (10**15, 1); 10**12; (10**9, 10**9)
"""
ODD = [statement.value for statement in ast.parse(ODD_VALUES).body]
REQUEST = CompileRequest(pass_configs={"tl.ascend_auto_sync": True})


@pytest.fixture(autouse=True, scope="module")
def _developer_mode():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TILELANG_ASCEND_MODE", "Developer")
        yield


def build(dialect, function):
    kernel = read(Source(function, "kernel.py", {"T": T, "M": 64}), dialect)
    program = dialects.package(dialect).lower(kernel, REQUEST)
    return [pipeline.generate(pipeline.lower(each, program.options), program.options) for each in program.kernels]


@pytest.mark.parametrize("dialect", KERNELS)
def test_the_undamaged_kernels_build(dialect):
    (generated,) = build(dialect, ast.parse(SIGNATURE + KERNELS[dialect]).body[0])
    assert "scale" in generated.files["kernel.cpp"]


@pytest.mark.parametrize(
    ("dialect", "body", "words"),
    [
        ("gpu", "with T.Kernel(1, threads=A): pass", "where a scalar is needed"),
        ("gpu", "with T.Kernel(1, **{'is_npu': True}): pass", "asks for the NPU"),
        ("atree", "with T.Kernel(1, is_npu=scale): pass", "an A-tree launch is"),
        *((dialect, "n = A[0, 0]\n    with T.Kernel(1, is_npu=True): pass", "read outside") for dialect in KERNELS),
    ],
)
def test_a_fault_in_or_before_the_head_of_a_launch_has_its_line(dialect, body, words):
    with pytest.raises(NpuError, match=words) as caught:
        build(dialect, ast.parse(f"{SIGNATURE}\n    {body}").body[0])
    assert caught.value.diagnostic.location.line == 2


@pytest.mark.fuzz
@pytest.mark.parametrize("dialect", KERNELS)
@settings(deadline=None)
@given(random=st.randoms(use_true_random=True))
def test_a_damaged_kernel_builds_or_gives_a_diagnostic(dialect, damage, random):
    text = damage(SIGNATURE + KERNELS[dialect], ODD, random)
    try:
        function = ast.parse(text).body[0]
    except SyntaxError:  # Python refuses the file before the reader sees it.
        return
    try:
        build(dialect, function)
    except NpuError as error:
        location = error.diagnostic.location
        assert location is not None and 1 <= location.line <= len(text.splitlines()), f"{error}\n{text}"
