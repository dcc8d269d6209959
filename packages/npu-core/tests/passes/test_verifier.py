import pytest

from npu_core import pipeline
from npu_core.chips import find_chip
from npu_core.errors import InvalidKernelError

PLACED = """
@placed(version=1)
def k(x: pointer(f16), n: i64):
    X = tensor(x, f16, [64, 64], [64, 1])
    h = tile(ub, f16, [16, 64], ND)
    f = tile(ub, f32, [16, 64], ND)
    b = tile(ub, bf16, [16, 64], ND)
    m = tile(l1, f16, [16, 64], NZ)
    {}
"""

LOGICAL = """
@logical(version=1)
def k(x: pointer(f32), n: i64):
    X = tensor(x, f32, [64, 64], [64, 1])
    a = buffer(ub, f32, [16, 64])
    narrow = buffer(ub, f32, [16, 32])
    huge = buffer(ub, f32, [1024, 64])
    h = tile(ub, f16, [16, 64], ND)
    {}
"""


@pytest.mark.parametrize(
    ("template", "statement", "kind", "complaint"),
    [
        (PLACED, "mul(h.at(0), h.at(0), f.at(4096))", "WRONG_DTYPE", "`b` of `mul` is f32, but must be f16"),
        (PLACED, "add(b.at(0), b.at(0), b.at(0))", "UNSUPPORTED", "no `add` of bf16"),
        (PLACED, "cast(b.at(0), h.at(4096))", "UNSUPPORTED", "no cast from f16 to bf16"),
        (PLACED, "tanh(f.at(0), f.at(0))", "UNSUPPORTED", "no instruction `tanh`"),
        (PLACED, "mutex_lock(0, pipe='V')", "UNSUPPORTED", "no mutexes"),
        (PLACED, "load(h.at(0, 16, 32), X[0, 0].window((16, 0), (32, 1, 2)))", "UNSUPPORTED", "with a stride"),
        (PLACED, "exp(f.at(192544), f.at(0))", "MEMORY_OVERFLOW", "ends at byte 196640 of UB, which has 196608"),
        (PLACED, "exp(f.at(16), f.at(0))", "MISALIGNED_ACCESS", "at byte 16"),
        (PLACED, "exp(m.at(0), h.at(0))", "WRONG_SPACE", "is in L1, but must be in UB"),
        (PLACED, "load(m.at(0), X[0, 0].window(16, 64))", "WRONG_SECTION", "outside a cube section"),
        (PLACED, "set_flag(16, src='V', dst='S')", "INVALID_KERNEL", "flag id 16 is out of range"),
        (PLACED, "expp(f.at(0), f.at(0))", "INVALID_KERNEL", "is it `exp`"),
        (PLACED, "exp(f.at(0))", "INVALID_KERNEL", "needs the operand `a`"),
        (PLACED, "reduce_sum(f.at(0), f.at(0), axis=2)", "INVALID_KERNEL", "`axis` of `reduce_sum` cannot be 2"),
        (PLACED, "n = 3", "INVALID_KERNEL", "comes from the host"),
        (PLACED, "break", "INVALID_KERNEL", "outside any loop"),
        (PLACED, "if n: pass", "INVALID_KERNEL", "where bool is needed"),
        (LOGICAL, "add(a, a, narrow)", "WRONG_SHAPE", r"`narrow` is \[16, 32\], where `add` needs \[16, 64\]"),
        (LOGICAL, "exp(huge, huge)", "MEMORY_OVERFLOW", "needs 262144 bytes of UB"),
        (LOGICAL, "exp(h.at(0), h.at(0))", "INVALID_KERNEL", "the kernel is logical"),
        (LOGICAL, "a[0, 0] = 1.0", "INVALID_KERNEL", "outside a region"),
        (LOGICAL, "for r, c in parallel((16, 16), (64, 64)): a[r, 0] = X[r, c]", "INVALID_KERNEL", "to one place"),
        (LOGICAL, "for c in parallel((8, 8)): X[0, c] = a[0, c * c]", "UNSUPPORTED", "do not sweep"),
    ],
)
def test_a_fault_is_refused_at_its_line(parse, template, statement, kind, complaint):
    with pytest.raises(InvalidKernelError, match=complaint) as caught:
        pipeline.lower(parse(template.format(statement)), pipeline.Options(find_chip("910B")))
    diagnostic = caught.value.diagnostic
    assert (diagnostic.kind, diagnostic.location.file, diagnostic.location.line) == (kind, "kernel.ir", 8)


@pytest.mark.parametrize("statement", ["add(b.at(0), b.at(0), b.at(0))", "exp(f.at(249856), f.at(0))"])
def test_the_newer_chip_takes_what_the_older_refuses(parse, statement):
    kernel = parse(PLACED.format(statement))
    assert pipeline.lower(kernel, pipeline.Options(find_chip("950"))) == kernel
