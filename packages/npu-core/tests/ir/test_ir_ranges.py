from npu_core import ir

KERNEL = """
@placed(version=1)
def k(n: i64):
    for i in range(0, 100, 8):
        slot = n % 2
        address = 4096 + slot * 1024
        rows = min(16, n - i)
        count = count + 1
        if n > 0:
            sometimes = 64
        either = select(n > 0, sometimes, 512)
        wrapped: i8 = cast(i, i8) * i8(2)
"""


def test_bounds_and_values_follow_assignments(parse):
    ranges = ir.Ranges(parse(KERNEL))
    assert ranges.bounds(ir.Var("i")) == (0, 99)
    assert ranges.bounds(ir.Var("rows"))[1] == 16
    assert ranges.values(ir.Var("address")) == {4096, 5120}


def test_a_variable_that_may_be_unassigned_may_be_zero(parse):
    assert ir.Ranges(parse(KERNEL)).values(ir.Var("either")) == {0, 64, 512}


def test_counters_and_results_that_can_wrap_can_be_anything(parse):
    ranges = ir.Ranges(parse(KERNEL))
    assert ranges.bounds(ir.Var("count")) == ir.INDEX.limits
    assert ranges.bounds(ir.Var("wrapped", ir.DType.I8)) == (-128, 127)
