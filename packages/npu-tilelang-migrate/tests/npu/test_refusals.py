"""What the real compilers or the chip reject is an error here, at its line."""

import pytest
import torch

BUFFERS = """
a, b = T.alloc_ub((8, 16), "float32"), T.alloc_ub((8, 16), "float32")
half, brain = T.alloc_ub((8, 16), "float16"), T.alloc_ub((8, 16), "bfloat16")
ints, bytes_ = T.alloc_ub((8, 16), "int32"), T.alloc_ub((8, 32), "int8")
column, line = T.alloc_ub((8, 1), "float32"), T.alloc_ub((8,), "float32")
"""
MASK = "mask = T.alloc_ub((8, 16), 'bool'); "
CUBE = "l1, l0c = T.alloc_L1((16, 32), 'float16'), T.alloc_L0C((16, 16), 'float32'); "
EACH = "for i, j in T.Parallel(8, 16): "

BOTH = [
    ("for i in T.serial(0, 8, 2): pass", "NOT_IN_DIALECT", "no step"),
    ("for i in range(0, 8, 2): pass", "NOT_IN_DIALECT", "no step"),
    ("for i in (1, 2): pass", "NOT_IN_DIALECT", "Python values"),
    ("for i in range(8): break", "NOT_IN_DIALECT", "no `break`"),
    ("for i in range(8): continue", "NOT_IN_DIALECT", "no `continue`"),
    ("if cid == 1: return", "NOT_IN_DIALECT", "`return` early"),
    ("ints[0, 0] = cid / 2", "NOT_IN_DIALECT", "`/` of two integers"),
    ("if True: width = 3\nints[0, 0] = width", "TILELANG", "`width` is not defined"),
    ("x = T.empty((4,), 'float32')", "UNKNOWN_NAME", "no `T.empty`"),
    ("x = T.alloc_ub((cid, 8), 'float32')", "TILELANG", "known at compile time"),
    ("x = T.alloc_ub((8,), 'float64')", "UNSUPPORTED", "no float64"),
    ("x = T.alloc_ub((8,), 'flaot')", "WRONG_DTYPE", "not a dtype"),
    ("for t in T.thread_binding(0, 8, 'threadIdx.x'): pass", "TILELANG", "no threads"),
    ("T.copy(X, X)", "UNSUPPORTED", "in GM to"),
    ("T.copy(a[0], b)", "WRONG_SHAPE", "2 axes, but 1 indices"),
    ("T.copy(X[0, 0], a[0, 0])", "TILELANG", "cannot tell how much"),
    ("T.copy(column, a)", "WRONG_SHAPE", "do not match"),
    ("T.copy(a)", "BAD_ARGUMENTS", "missing a required argument"),
    ("T.pipe_barrier('PIPE_X')", "BAD_ARGUMENTS", "no pipe"),
]
NPUIR = [
    ("T.vmul(half, a, b)", "WRONG_DTYPE", "same element type"),
    ("T.vadd(a, b, half)", "WRONG_DTYPE", "same element type"),
    ("T.vexp(ints, ints)", "UNSUPPORTED", "no `T.vexp` of i32"),
    ("T.vdiv(ints, ints, ints)", "UNSUPPORTED", "no `T.vdiv` of i32"),
    ("T.vadd(a, X, b)", "WRONG_SPACE", "`X` is in GM"),
    ("T.vadd(a, a[0:4, :], b)", "WRONG_SHAPE", "do not match"),
    ("T.vsub(1.0, a, b)", "BAD_ARGUMENTS", "needs a buffer"),
    ("T.vmuls(a, 2.0, b)", "UNKNOWN_NAME", "no `T.vmuls`"),
    ("T.tile.add(a, a, b)", "UNKNOWN_NAME", "no `T.tile`"),
    ("T.vbrc(1.0, a)", "LITERAL_OPERAND", "Python number"),
    ("T.fill(a, 0)", "LITERAL_OPERAND", "Python number"),
    ("T.vexp2(a, b)", "BAD_ARGUMENTS", "'Tmp'"),
    ("T.copy(X[0:8, 0:16], a, size=[8, 16])", "SLICE_WITH_SIZE", "both slice syntax and the size"),
    (MASK + "T.vcmp(a, b, 'gt', mask)", "BAD_ARGUMENTS", "not a comparison"),
    (MASK + "T.copy(mask[0:4, :], mask[4:8, :])", "UNSUPPORTED", "bool buffer"),
    ("T.vcmp(a, b, ints, 'gt')", "WRONG_DTYPE", "must be a bool buffer"),
    ("T.vcast(half, brain)", "UNSUPPORTED", "f16 to bf16"),
    ("narrow = T.alloc_ub((8, 16), 'int8'); T.vcast(a, narrow)", "UNSUPPORTED", "f32 to i8"),
    ("T.vcast(line, column)", "WRONG_SHAPE", "keeps the rank"),
    ("T.reduce_sum(a, line)", "WRONG_SHAPE", "keeps the rank"),
    ("T.reduce_sum(a, column, dim=2)", "WRONG_SHAPE", "cannot be reduced"),
    ("T.reduce(a, column, 1, 'prod', clear=False)", "NOT_IN_DIALECT", "clear=False"),
    ("T.cumsum(a, b, reverse=True)", "NOT_IN_DIALECT", "reverse"),
    ("T.transpose(a, b, 1)", "BAD_ARGUMENTS", "cannot take these arguments"),
    ("T.atomic_add(a, b)", "WRONG_SPACE", "goes to GM"),
    (CUBE + "T.gemm(l1, l1, l0c)", "WRONG_SHAPE", "does not give"),
    (CUBE + "T.gemm(l1, l1, l0c, transpose_B=True)", "BAD_ARGUMENTS", "transpose_B"),
    ("T.set_flag('PIPE_V', 0)", "TILELANG", "has no pipe here"),
    ("assert cid < 9", "NOT_IN_DIALECT", "`assert`"),
    ("while cid < 0: pass", "NOT_IN_DIALECT", "no `while`"),
    ("a[0, 0] = T.sqrt(b[0, 0])", "NOT_IN_DIALECT", "`T.sqrt` only in a `T.Parallel`"),
    ("ints[0, 0] = T.if_then_else(cid > 0, 1, 2)", "NOT_IN_DIALECT", "`T.if_then_else` only in"),
    ("ints[0, 0] = cid >> 1", "NOT_IN_DIALECT", "no bitwise `shr`"),
    (EACH + "a[i, j] = T.tanh(b[i, j])", "NOT_IN_DIALECT", "`T.tanh`"),
    (EACH + "a[i, j] = T.sqrt(b[i, j]); b[i, j] = 0", "NOT_IN_DIALECT", "`T.sqrt` only in"),
    (EACH + "a[i, 15 - j] = T.sqrt(b[i, j])", "NOT_IN_DIALECT", "`T.sqrt` only in"),
]
EXPERT = [
    ("x = T.alloc_shared((8, 16), 'float32'); T.vexp(a, x)", "WRONG_MODE", "does not give UB"),
    ("T.copy(X, half)", "WRONG_DTYPE", "f16"),
    ("a[0, 0] = T.exp(b[0, 0])", "NOT_IN_DIALECT", "`T.exp`"),
    ("a[0, 0] = T.log2(b[0, 0])", "NOT_IN_DIALECT", "only in Developer mode"),
    ("with T.Scope('Cube'): T.vexp(a, b)", "WRONG_SECTION", ""),
]
ATREE = [
    ("T.vadd(a, b, a)", "UNKNOWN_NAME", "no `T.vadd`"),
    ("T.tile.add(a, a, half)", "WRONG_DTYPE", "same element type"),
    ("T.tile.add(brain, brain, brain)", "UNSUPPORTED", "of bf16"),
    ("T.tile.exp(a, line)", "WRONG_SHAPE", "as many elements"),
    ("T.tile.exp(a[:, 0:8], b[:, 0:8])", "WRONG_SHAPE", "gaps between its rows"),
    ("T.tile.mul(a, a, b[1, 2])", "BAD_ARGUMENTS", "first index alone"),
    ("T.tile.compare(bytes_, a, line, 'GT')", "WRONG_SHAPE", "run past the end"),
    ("T.tile.compare(bytes_, a, b, 'gt')", "BAD_ARGUMENTS", "not a comparison"),
    ("T.tile.cast(half, a, 'NEAREST', 128)", "BAD_ARGUMENTS", "way to round"),
    ("x = T.alloc_ub((8, 5), 'float32'); T.copy(X[0, 0], x)", "MISALIGNED_ACCESS", "have 20 bytes"),
    ("x = T.alloc_ub((2, 4, 16), 'float32'); T.copy(x, Cube)", "WRONG_SHAPE", "at most two axes"),
    (CUBE + "T.gemm_v0(half, l1, l0c)", "WRONG_SPACE", "needs `half` in L1"),
    ("T.tile.sort32(a, b, ints)", "UNSUPPORTED", "`T.tile.sort32` is not supported"),
]
CASES = [
    (dialect, *case)
    for dialect, cases in {"Developer": BOTH + NPUIR, "Expert": EXPERT, "atree": BOTH + ATREE}.items()
    for case in cases
]


@pytest.mark.parametrize(("dialect", "text", "kind", "words"), CASES, ids=[" ".join(case[:2]) for case in CASES])
def test_a_statement_is_refused_at_its_line(failure, dialect, text, kind, words):
    found = failure(dialect, BUFFERS + text, X=torch.zeros(8, 16), Cube=torch.zeros(2, 4, 16))
    assert found[:2] == (kind, text.splitlines()[-1])
    assert words in found[2]
