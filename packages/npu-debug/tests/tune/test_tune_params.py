"""`--param` finds a name's value wherever a script spells it, and changes only that."""

import pytest

from npu_core.errors import NpuError
from npu_debug.tune.params import ParamError, ScriptText


@pytest.fixture
def edit(tmp_path):
    def edited(text, *options):
        path = tmp_path / "script.py"
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        script = ScriptText(str(path))
        return script.with_values({param: param.values[0] for param in script.params(options)})

    return edited


@pytest.mark.parametrize(
    "text",
    [
        "B = $",
        "B: int = $",
        "A, (B, C) = 128, ($, 128)",
        "if __name__ == '__main__':\n    B = $",
        "def f(n, B=$, *, c=128): return g(B=B)",
        "def f(*, a, B: int = $): B = min(B, 128)",
        "f(128, B=$)",
        "def f(n, B=$): ...\nf(128, $)\nf(*sizes, 128)",
        "def kernel(x, B): ...\nkernel[grid](x, $)",
        "config = {'B': $}\nf(B=config['B'])",
        "parser.add_argument('--B', default=$)\nB = args.B\nf(B=args.B)",
        "class Config:\n    B: int = $\n    def __init__(self): self.B = $",
        "B = $\ndef f(x):\n    B = x.shape[0]",
        "名字 = 'é\x0c'; B = $  # B = 128",
    ],
)
def test_each_site_gets_the_value(edit, text):
    assert edit(text.replace("$", "128"), "B=64") == text.replace("$", "64")


@pytest.mark.parametrize(
    ("text", "option", "expected"),
    [
        ("M = N = 128", "M=64", "M = N = 128; M = 64"),
        ("M, N = shape", "N=64", "M, N = shape; N = 64"),
        ("B = max(\n    1, n)\nx = B", "B=64", "B = (64\n)\nx = B"),
        ("def f(B=8): ...\nf(B=TILE)", "B=64", "def f(B=64): ...\nf(B=64)"),
        ("f(B=1)\nf(B=2)", "B@2=64", "f(B=1)\nf(B=64)"),
        ("SHAPE = 8, 8", "SHAPE=(4,16),(16,4)", "SHAPE = (4, 16)"),
        ("dtype = 'float32'", "dtype=float16,float32", "dtype = 'float16'"),
        ("B = 0x40", "B=64", "B = 0x40"),
        (b"\xef\xbb\xbfA = 1\r\nB = 2\r\n", "B=64", "A = 1\nB = 64\n"),
        ("# coding: gbk\nA = '块'; B = 2".encode("gbk"), "B=64", "# coding: gbk\nA = '块'; B = 64"),
    ],
)
def test_other_names_and_the_numbers_of_lines_stay_as_they_are(edit, text, option, expected):
    assert edit(text, option) == expected


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        (["block=1"], "gives no value to `block`\n  hint: did you mean `BLOCK`"),
        (["elsewhere=1"], "not in a module that it imports"),
        (["BLOCK"], "not of the form"),
        (["BLOCK="], "cannot be read"),
        (["BLOCK=1 2"], "cannot be read"),
        (["BLOCK@7=1"], "line 7 gives no value"),
        (["BLOCK=1", "BLOCK=2"], "set the same value"),
    ],
)
def test_a_bad_option_is_refused(edit, options, complaint):
    with pytest.raises(ParamError, match=complaint):
        edit("from other import elsewhere\nBLOCK = 128", *options)


def test_a_syntax_error_is_shown_at_its_line(edit):
    with pytest.raises(NpuError, match=r"script.py:2\n"):
        edit("B = 1\ndef f(:", "B=2")
