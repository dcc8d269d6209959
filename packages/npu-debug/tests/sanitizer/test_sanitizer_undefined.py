import pytest
import torch

from npu_debug.sanitizer.checker import Checker

# `a` holds 3 x 5 defined elements. Each case computes `b` from all of it, and stores the window that is asked for.
VECTOR = """
@placed(version=1)
def vector(x: pointer(f32), y: pointer(f32), case: i64, rows: i64, cols: i64):
    X = tensor(x, f32, [8, 8], [8, 1])
    Y = tensor(y, f32, [8, 8], [8, 1])
    W = tensor(w, f32, [8, 8], [8, 1])
    a = tile(ub, f32, [8, 8], ND)
    b = tile(ub, f32, [8, 8], ND)
    c = tile(ub, f32, [8, 8], ND)
    at = tile(ub, i64, [8, 8], ND)
    m = tile(ub, mask, [8, 256], ND)
    with host:
        w = workspace(f32, 256)
    load(a.at(0, 3, 5), X[0, 0].window(3, 5))
    fill(b.at(256), 0.0)
    barrier(pipe='ALL')
    if case == 0:
        neg(c.at(512), a.at(0))  # origin
        neg(b.at(256), c.at(512))
    if case == 1:
        transpose(b.at(256), a.at(0))  # origin
    if case == 2:
        reduce_sum(c.at(512, 8, 1), a.at(0, 8, 5), axis=1)  # origin
        add(b.at(256), b.at(256), c.at(512, 8, 1).along(1))
    if case == 3:
        reduce_max(c.at(512, 1, 8), a.at(0, 3, 8), axis=0)  # origin
        add(b.at(256), b.at(256), c.at(512, 1, 8).along(0))
    if case == 4:
        gt(m.at(1024, 8, 8), a.at(0), 0.0)  # origin
        select(b.at(256), m.at(1024, 8, 8), b.at(256), 1.0)
    if case == 5:
        iota(c.at(512), 0.0, axis=1)
        ne(m.at(1024, 8, 8), c.at(512), 5.0)
        select(b.at(256, 3, 8), m.at(1024, 3, 8), a.at(0, 3, 8), 0.0)  # origin
    if case == 6:
        fillpad(b.at(256), a.at(0, 4, 5), 0.0)  # origin
    if case == 7:
        reduce_sum(c.at(512, 3, 1), a.at(0, 3, 5), b.at(256, 1, 8, row=6), axis=1)  # origin
    if case == 8:
        store(W[0, 0].window(4, 6), b.at(256, 4, 6))
        barrier(pipe='ALL')
        load(b.at(256), W)  # origin
    if case == 9:
        store(W, a.at(0))  # origin
        iota(at.at(2048), 0, axis=1)
        barrier(pipe='ALL')
        gather_gm(b.at(256), W, at.at(2048))
    if case == 10:
        v: f32 = run.getval(a.at(0, 1, 1, col=cols - 1))  # origin
        twice: f32 = v + v
        fill(b.at(256), twice)
    if case == 11:
        total: f32 = run.getval(a.at(0, 1, 1, col=7))
        total = 0.0
        for i in range(0, cols):
            one: f32 = run.getval(a.at(0, 1, 1, col=i))  # origin
            total = total + one
        fill(b.at(256), total)
    barrier(pipe='ALL')
    store(Y[0, 0].window(rows, cols), b.at(256, rows, cols))  # store
"""

CUBE = """
@placed(version=1)
def cube(x: pointer(f16), y: pointer(f32), depth: i64, rows: i64, cols: i64):
    X = tensor(x, f16, [16, 16], [16, 1])
    Y = tensor(y, f32, [16, 16], [16, 1])
    staged = tile(l1, f16, [16, 16], NZ)
    left = tile(l0a, f16, [16, 16], NZ)
    right = tile(l0b, f16, [16, 16], ZN)
    product = tile(l0c, f32, [16, 16], NZ)
    with cube:
        load(staged.at(0), X)
        barrier(pipe='ALL')
        move(left.at(0, 10, depth), staged.at(0, 10, depth))
        move(right.at(0, 16, 12), staged.at(0, 16, 12))
        barrier(pipe='ALL')
        matmul(product.at(0), left.at(0), right.at(0))  # origin
        barrier(pipe='ALL')
        drain(Y[0, 0].window(rows, cols), product.at(0, rows, cols))  # store
"""

# The last four rows of `a` are undefined. They go to `y`, and each case does something more with them.
STORED = """
@placed(version=1)
def stored(y: pointer(f32), z: pointer(f32), case: i64, rows: i64, delay: i64):
    Y = tensor(y, f32, [8, 8], [8, 1])
    Z = tensor(z, f32, [8, 8], [8, 1])
    a = tile(ub, f32, [8, 8], ND)
    b = tile(ub, f32, [8, 8], ND)
    at = tile(ub, i64, [1, 64], ND)
    fill(a.at(0, 4, 8), 1.0)
    iota(at.at(512), 0, axis=1)
    barrier(pipe='ALL')
    if case == 3:
        scatter_gm(Y, a.at(0, 1, 8, row=7), at.at(512, 1, 8, col=56))  # scatter
    else:
        store(Y, a.at(0))  # store
    for i in range(0, delay + 1):
        fill(b.at(256), 2.0)
    barrier(pipe='ALL')
    if case == 1:
        store(Y, b.at(256), atomic=True)
    if case == 2:
        load(a.at(0), Y)
        barrier(pipe='ALL')
        store(Z, a.at(0))  # copy
    if case == 4:
        scatter_gm(Y, b.at(256, 1, 8), at.at(512, 1, 8, col=56))
    barrier(pipe='ALL')
    store(Y[4, 0].window(rows, 8), b.at(256, rows, 8))
"""

SPOILED = [("UNINITIALIZED_READ", "store", "origin")]


@pytest.mark.parametrize(
    ("case", "rows", "cols"),
    [
        pytest.param(0, 3, 5, id="elementwise"),
        pytest.param(1, 5, 3, id="transpose"),
        pytest.param(2, 3, 8, id="row reduction"),
        pytest.param(3, 8, 5, id="column reduction"),
        pytest.param(4, 3, 5, id="bits of a mask"),
        pytest.param(5, 8, 6, id="what a mask leaves out"),
        pytest.param(6, 3, 8, id="fillpad"),
        pytest.param(7, 6, 8, id="scratch"),
        pytest.param(8, 4, 6, id="fresh workspace"),
        pytest.param(9, 8, 5, id="gather from a workspace"),
        pytest.param(10, 8, 5, id="scalar"),
        pytest.param(11, 8, 5, id="scalar that is set many times"),
    ],
)
def test_stale_padding_is_legal_until_one_element_of_it_leaves_the_chip(kernel, case, rows, cols):
    def found(*shape):
        return kernel(VECTOR).found(torch.randn(8, 8), torch.zeros(8, 8), case, *shape)

    assert found(rows, cols) == []
    assert rows == 8 or found(rows + 1, cols) == SPOILED
    assert cols == 8 or found(rows, cols + 1) == SPOILED


def test_a_product_is_spoiled_by_rows_of_the_left_factor_and_columns_of_the_right(kernel):
    def found(*sizes):
        return kernel(CUBE).found(torch.randn(16, 16).half(), torch.zeros(16, 16), *sizes)

    assert found(16, 10, 12) == []
    assert found(16, 11, 12) == found(16, 10, 13) == found(15, 1, 1) == SPOILED


def test_the_finding_says_which_elements_and_from_which_tile(kernel):
    (finding,) = kernel(VECTOR).check(torch.randn(8, 8), torch.zeros(8, 8), 0, 3, 7).findings
    assert "to `y`: 6 of 3 x 7, the first at [0, 5]" in finding.message
    assert finding.related[0].message == "`neg` reads bytes of `a` (UB) here that nothing has written"


@pytest.mark.parametrize(
    ("case", "rows", "blamed"),
    [
        pytest.param(0, 4, [], id="overwritten"),
        pytest.param(0, 3, ["store"], id="one row is left"),
        pytest.param(1, 0, ["store"], id="added to"),
        pytest.param(1, 4, [], id="added to and overwritten"),
        pytest.param(2, 4, ["copy"], id="read before it is overwritten"),
        pytest.param(3, 4, [], id="scattered and overwritten"),
        pytest.param(3, 3, ["scatter"], id="scattered and left"),
        pytest.param(4, 3, [], id="overwritten by a scatter"),
    ],
)
def test_an_undefined_store_is_an_error_only_if_it_shows_when_the_launch_ends(kernel, case, rows, blamed):
    found = kernel(STORED).found(torch.zeros(8, 8), torch.zeros(8, 8), case, rows, 0)
    assert [finding[:2] for finding in found] == [("UNINITIALIZED_READ", line) for line in blamed]


@pytest.mark.parametrize(("case", "rows", "errors"), [(0, 4, 0), (0, 3, 1), (1, 0, 1), (4, 3, 0)])
def test_the_unchecked_part_of_a_long_launch_can_overwrite_an_undefined_store(kernel, case, rows, errors):
    args = torch.zeros(8, 8), torch.zeros(8, 8), case, rows, 100
    outcome = Checker(kernel(STORED).artifact).run(args, most_work=50)
    assert outcome.is_partial and len(outcome.findings) == errors
