"""Damaged IR text gives a kernel that builds, or a diagnostic at one of its lines."""

import ast
import functools
import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from npu_core import ir, pipeline
from npu_core.errors import NpuError

TEXTS = {
    "logical": """\
@logical(version=1)
def rows(x: pointer(f16), y: pointer(f32), n: i64, scale: f32):
    Y = tensor(y, f32, [n], [1])
    X = tensor(x, f16, [n, 64], [64, 1], 128)
    total = buffer(ub, f32, [8])
    with host:
        tiles = (n + 7) // 8
        spare = workspace(f32, tiles * 4)
        block_dim = min(tiles, 64)
    for i in range(block_idx, tiles, block_num, stages=2):
        count = min(8, n - i * 8)
        for r, c in parallel((count, 8), (64, 64)):
            v: f32 = cast(X.where(c < 60)[i * 8 + r, c] * f16(0.5), f32)
            total[r] = reduce.max(select(v > 0.0, v * scale, f32(-inf)))
        for q in parallel((count, 8)):
            Y[i * 8 + q] += total[q]
""",
    "placed": """\
@placed(version=1)
def walk(x: pointer(f32), n: i64):
    seen = array(i64, 4)
    a = tile(ub, f32, [16, 8], ND)
    X = tensor(x, f32, [4, 4, 8], [32, 8, 1])
    with host:
        block_dim = 2
    with vector:
        while not_(seen[0] == 3):
            load(a.at(64, 4, 8, row=2), X[0, 0, 0].window((4, 0), (8, 2)))
            set_flag(0, src='MTE2', dst='V')
            wait_flag(0, src='MTE2', dst='V')
            add(a.at(1024), a.at(64), a.at(64, 1, 8).along(0))
            value: f32 = run.getval(a.at(64, 1, 1))
            if value < 0.0:
                break
            seen[n % 4] = cast(value, i64)
        barrier(pipe='ALL')
        store(X[n, 0, 0].window(4, 8), a.at(1024, 4, 8))
""",
}
ODD = ast.parse(
    "0, -1, 1, 3, 2.5, 1e400, 4096, 1099511627776, 99999999999999999999999, True, None, 'V', b'', ..., (), [], [1, 2],"
    " (0, 0), {}, f16, i32, u8, bool, mask, l1, l0c, gm, NZ, x, n, X, block_idx, unknown, f16(1e30), i32(3), -n, n[0]",
    mode="eval",
).body.elts


def build_or_refuse(text):
    """Whether the text gave C++."""
    try:
        kernel = ir.parse(text, "kernel.ir")
        lowered = pipeline.lower(kernel)
        assert pipeline.generate(lowered, pipeline.Options()).files
    except NpuError as error:
        location = error.diagnostic.location
        assert location is not None and 1 <= location.line <= len(text.splitlines()) + 1, f"{error}\n{text}"
        return False
    ir.parse(ir.to_text(lowered))  # What runs can be dumped and read again.
    return True


@pytest.mark.parametrize("level", TEXTS)
def test_the_undamaged_texts_build(level):
    assert build_or_refuse(TEXTS[level])


@pytest.mark.parametrize("name", ["x", "seen"])
def test_what_is_no_window_is_refused_as_an_operand(name):
    assert not build_or_refuse(TEXTS["placed"].replace("a.at(64), ", f"{name}, "))


@pytest.mark.fuzz
@pytest.mark.parametrize("level", TEXTS)
@settings(deadline=None)
@given(random=st.randoms(use_true_random=True))
def test_damaged_statements(level, damage, random):
    build_or_refuse(damage(TEXTS[level], ODD, random))


@pytest.mark.fuzz
@settings(deadline=None)
@given(st.sampled_from(list(TEXTS.values())), st.integers(0, 700), st.integers(0, 700), st.text(max_size=4))
def test_damaged_characters(text, start, length, noise):
    build_or_refuse(text[:start] + noise + text[start + length :])


@pytest.mark.parametrize(
    "value",
    ["n" + " + n" * 900, "n" + " + n" * 100_000, "-" * 100_000 + "n", "(" * 5000 + "n" + ")" * 5000, " " * (1 << 25)],
    ids=["chain", "long chain", "signs", "brackets", "size"],
)
def test_text_past_the_limits_is_refused(value, request):
    # Inductor raises Python's limit for the whole process, and with it the depth that can be taken.
    request.addfinalizer(functools.partial(sys.setrecursionlimit, sys.getrecursionlimit()))
    sys.setrecursionlimit(1000)
    with pytest.raises(NpuError, match=r"too deeply|too many nested|passes the limit"):
        pipeline.lower(ir.parse(TEXTS["placed"].replace("n % 4", value)))
