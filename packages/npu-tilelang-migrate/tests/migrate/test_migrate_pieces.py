"""Blocks that cannot be cut into tiles, and fit UB only in pieces."""

import ast

import pytest
import torch

HEAD = "import tilelang\nimport tilelang.language as T\n\n\n"

QUANTISE = """\
@tilelang.jit(out_idx=[2, 3])
def quantise(rows: int, cols: int, group: int):
    @T.prim_func
    def main(
        X: T.Tensor((rows, cols), T.float32),
        Keep: T.Tensor((rows,), T.int32),
        Y: T.Tensor((rows, cols), T.float8_e4m3fn),
        Top: T.Tensor((rows, cols // group), T.float32),
    ):
        with T.Kernel(1):
            x, top = T.alloc_fragment((rows, cols), T.float32), T.alloc_fragment((rows, cols // group), T.float32)
            T.fill(x, 1)
            for i, j in T.Parallel(rows, cols):
                if Keep[i] != 0:
                    value = T.alloc_var(T.float32)
                    value = T.max(X[i, j], -1)
                    x[i, j] = value * value + value
            T.reduce_absmax(T.reshape(x, (rows, cols // group, group)), top, dim=2)
            T.copy(top, Top)
            for i, j in T.Parallel(rows, cols):
                Y[i, j] = x[i, j] / top[i, j // group]

    return main
"""


@pytest.mark.parametrize(
    ("rows", "cols", "group"), [(2, 7000, 3500), pytest.param(150, 96, 32, marks=pytest.mark.slow)]
)
def test_a_block_that_takes_most_of_ub_is_converted_in_pieces(port, load, rows, cols, group):
    x, keep = torch.randint(-16, 16, (rows, cols)) / 8, torch.arange(rows, dtype=torch.int32) % 3
    y, top = load(port(HEAD + QUANTISE).text).quantise(rows, cols, group)(x.npu(), keep.npu())
    value = x.clamp(min=-1)
    groups = torch.where(keep[:, None] != 0, value * value + value, 1).view(rows, -1, group)
    assert torch.equal(top.cpu(), groups.abs().amax(2))
    expected = (groups / groups.abs().amax(2, keepdim=True)).view(rows, cols).to(torch.float8_e4m3fn)
    assert torch.equal(y.cpu().float(), expected.float())


def test_the_column_constants_of_a_conversion_are_broadcast_before_the_loop_over_pieces(port):
    text = port(HEAD + QUANTISE).text
    loops = [ast.unparse(node) for node in ast.walk(ast.parse(text)) if isinstance(node, ast.For)]
    converting = min((loop for loop in loops if "T.vln" in loop), key=len)
    for broadcast in ("T.vbrc(const_448,", "T.vbrc(log2e,"):
        assert broadcast in text and broadcast not in converting


CARRIED = """\
@tilelang.jit(out_idx=[1])
def latest(turns: int, cols: int):
    @T.prim_func
    def main(X: T.Tensor((turns, cols), T.float8_e4m3fn), Y: T.Tensor((turns, cols), T.float32)):
        with T.Kernel(1):
            last, row = T.alloc_shared((cols,), T.float32), T.alloc_shared((cols,), T.float32)
            for t in T.serial(turns):
                for j in T.Parallel(cols):
                    if t == 0 or X[t, j] > 0:
                        last[j] = X[t, j]
                    row[j] = last[j]
                for j in T.Parallel(cols):
                    Y[t, j] = row[cols - 1 - j]

    return main
"""


def test_pieces_keep_what_a_loop_carries_and_what_another_element_reads(port, load):
    made = port(HEAD + CARRIED)
    assert any("in pieces" in change for change in made.kernels[0].changes)
    x = torch.randint(-4, 4, (3, 5000)).float()
    expected = x.clone()
    for turn in (1, 2):
        expected[turn] = torch.where(x[turn] > 0, x[turn], expected[turn - 1])
    found = load(made.text).latest(3, 5000)(x.to(torch.float8_e4m3fn).npu())
    assert torch.equal(found.cpu(), expected.flip(1))
