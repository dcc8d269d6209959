"""In Developer mode the npuir compiler takes some operands whole, and loses some writes."""

import pytest
import torch

BUFFERS = """\
x = T.alloc_shared((16, 16), "float32"); y = T.alloc_shared((16, 16), "float32")
h = T.alloc_shared((16, 16), "float16"); mask = T.alloc_shared((16, 16), "bool")
small = T.alloc_shared((8, 16), "float32"); tall = T.alloc_shared((32, 16), "float32")
one = T.cast(1, "float32"); rows = T.min(16, 8 + cid)
T.copy(X, x); T.copy(X, y)
"""
X = torch.arange(256.0).view(16, 16) - 100


@pytest.fixture
def warned(monkeypatch):
    found = []
    monkeypatch.setattr("npu_tilelang_migrate.runtime.vendor.report", found.append)
    return found


@pytest.mark.parametrize(
    "statement",
    [
        "T.vbrc(one, y[8:16, :])",
        "T.npuir_brc(small, y[0:8, :])",
        "T.clear(y[cid, :])",
        "T.fill(y[:, 8:16], one)",
        "T.arange(y[8:16, :], [0, 1])",
        "T.vcast(x[0:1, :], h)",
        "T.vcast(x[8, 0], h, size=[8, 16])",
        "T.vcast(small, h, size=[8, 16])",
        "T.vsigmoid(x[0:8, :], small)",
        "T.vselect(mask[0:8, :], x[0:8, :], y[0:8, :], y[0:8, :])",
        "T.vtanh(x[0:8, :], y[0:8, :])",
        "T.vsin(x, y, size=[8, 16])",
        "T.cumsum(x[0:8, :], y[0:8, :])",
        "T.reshape(x[0:8, :], small)",
        "T.vabs(x[1:rows, :], y[1:rows, :])",
        "T.vadd(x[0, 0], y, y)",
        "T.gemm(h, h, tall[16:32, :], initC=True)",
    ],
)
def test_a_slice_that_the_compiler_would_ignore_is_refused(failure, statement):
    assert failure("Developer", BUFFERS + statement, X=X)[:2] == ("IGNORED_SLICE", statement)


def test_a_slice_at_the_start_overwrites_the_rest_as_on_the_chip(run, warned):
    body = """\
T.vbrc(one, y[0:8, :]); T.copy(y, Filled)
T.vabs(x[0:rows, :], y[0:rows, :]); T.copy(y, Sizes)
T.vcast(x, h, size=[rows, 16]); T.copy(h, Halves)
T.copy(X, y); T.vabs(x[0:8, :], y[8:16, :]); T.vbrc(y[8:9, :], x[:, :]); T.copy(x, Honoured)
"""
    outputs = {name: torch.zeros(16, 16) for name in ("Filled", "Sizes", "Halves", "Honoured")}
    done = run("Developer", BUFFERS + body, X=X, **outputs)
    expected = [torch.ones(16, 16), X.abs(), X, X[:1].abs().expand(16, 16)]
    torch.testing.assert_close([getattr(done, name) for name in outputs], expected, rtol=0, atol=0)
    assert [warning.kind for warning in warned] == ["IGNORED_SLICE"] * 3


def test_expert_mode_honours_the_slice(run, warned):
    body = BUFFERS.replace("shared", "ub") + "T.clear(y[8:16, :]); T.copy(y, X)"
    assert torch.equal(run("Expert", body, X=X).X, torch.cat([X[:8], torch.zeros(8, 16)]))
    assert warned == []


MASKED = f"{BUFFERS}T.vcmp(x, y, mask, 'gt')\n"


@pytest.mark.parametrize(
    ("statements", "call"),
    [
        ("if cid == 0:\n    {}", "T.clear(y)"),
        ("if cid == 0:\n    {}\nT.copy(X[0:8, :], y[0:8, :])", "T.clear(y)"),
        ("for k in T.serial(2):\n    {}", "T.vselect(mask, x, y, y)"),
        ("for k in T.serial(2):\n    T.copy(y, X)\n    {}\nT.copy(x, y)", "T.clear(y)"),
        ("for k in T.serial(2):\n    if k == 0:\n        {}\n        T.copy(y, x)\n    T.copy(y, y)", "T.clear(y)"),
        ("{}", "T.transpose(x, y, [1, 0])"),
        ("{}", "T.npuir_flip(x, y, 0)"),
        ("{}", "T.concat(small, small, y, 0)"),
        ("{}", "T.pad(small, y, one, [4, 0], [4, 0])"),
        ("{}", "T.interleave(x[:, 0:8], x[:, 8:16], y)"),
        ("{}", "T.deinterleave(x, y[:, 0:8], index_mode='CHANNEL_0')"),
        ("index = T.alloc_shared((16, 16), 'int32'); T.clear(index)\n{}", "T.gather(x, y, index)"),
    ],
)
def test_a_write_that_the_compiler_loses_is_refused(failure, statements, call):
    body = f"{MASKED}{statements.format(call)}\nT.copy(y, X)"
    assert failure("Developer", body, X=X)[:2] == ("LOST_WRITE", call)


def test_writes_that_the_compiler_keeps(run):
    body = """\
if cid == 0: T.clear(y); T.copy(y, y)
T.copy(y, Copied)
if cid == 0: T.vbrc(one, y); T.vadd(x, y, x)
for k in T.serial(2): T.vcast(x, h); T.vcast(h, x); T.vadd(x, y, x)
T.copy(x, Added)
for k in T.serial(1): T.vcast(x, h)
T.vcast(h, y)
T.copy(y, Once)
"""
    outputs = {name: torch.ones(16, 16) for name in ("Copied", "Added", "Once")}
    done = run("Developer", BUFFERS + body, X=X, **outputs)
    torch.testing.assert_close([getattr(done, name) for name in outputs], [X * 0, X + 3, X + 3], rtol=0, atol=0)
