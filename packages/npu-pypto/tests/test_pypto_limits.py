"""A size that could never be built is refused at the user's line, and what is within the limits keeps its value."""

import pytest
import torch

from npu_core.errors import TooLargeError

KERNEL = """
import itertools

SHARED, ENDLESS = [1], []
for _ in range(60):
    SHARED = [SHARED] * 2000
ENDLESS.append(ENDLESS)

def spreading(*values):
    return spreading(*(values,) * 2000)

@pl.jit()
def kernel(x: pl.Tensor[[1, 8], pl.DT_INT64], n: pl.DT_INT32):
    kind, a = pl.TileType([1, 8], pl.DT_FP32), (n, 1)
    {statement}
"""
FIELDS = ", ".join(f"f{at}=a" for at in range(200))

TOO_LARGE = {
    "depth": ("pl.make_tile_group(type=kind, addrs=0, depth=10**12)", "tiles in one group"),
    "mutex ids": ("pl.make_tile_group(type=kind, addrs=0, mutex_ids=[0] * 10**5)", "tiles in one group"),
    "structs": ("pl.struct_array(10**12, 'S', v=0)", "scalars"),
    "wide structs": ("pl.struct_array(10**5, 'S', v=[0] * 10**5)", "scalars"),
    "axes": ("pl.make_tensor(x, [1] * 10**5)", "axes"),
    "doubling": ("a = (a,) * 500; a = (a,) * 500; " + "a = (a, a); " * 60 + "pass", "elements"),
    "chained assignment": ("a = (a,) * 500; a = (a,) * 500; " + "b, c = a = a, a; " * 60 + "pass", "elements"),
    "named tuples": (f"a = pl.make_tuple({FIELDS}); " * 9 + "a = a if n else pl.make_tuple(v=a)", "elements"),
    "arguments": ("spreading(n)", "elements"),
    "operations": ("x[0, 0] = " + "(" * 9 + "n" + " in tuple(range(2, 102))) + n" * 9, "elements"),
    "shared global": ("a = SHARED", "elements"),
    "endless global": ("a = ENDLESS", "inside each other"),
    "unpacking": ("a, b = itertools.count()", "elements"),
    "strings": ("str(('x' * 10**6,) * 10**6)", "elements"),
    "width": ("f'{1:>{10**15}}'", "elements"),
    "percent": ("'%999999999999999d' % 1", "elements"),
    "starred percent": ("'%*d' % (10**15, 1)", "elements"),
    "power in a dict": ("{'v': 10**10**10}", "bits"),
    "list in a dict": ("{'v': [0] * 10**15}", "elements"),
    "nested turns": ("[0 for i in range(10**6) for j in range(10**6) if j < 0]", "turns"),
    "memory": ("'x'.ljust(2**60)", "out of memory"),
}


@pytest.mark.parametrize("case", TOO_LARGE)
def test_a_kernel_past_a_limit_is_refused_at_its_line(case, define, source_line):
    statement, words = TOO_LARGE[case]
    with pytest.raises(TooLargeError, match=words) as caught:
        define(KERNEL.format(statement=statement))["kernel"](torch.zeros(1, 8, dtype=torch.int64, device="npu"), 1)
    assert source_line([*caught.value.diagnostic.location.chain()][-1]) == statement


@pytest.mark.parametrize(
    "statement",
    [
        "TilingKeyField(bits=60, values=range(2**60))",
        "TilingKeySchema(type('K', (), {c: TilingKeyField(bits=8, values=range(256)) for c in 'abcdefgh'}))"
        ".enumerate_valid()",
    ],
)
def test_a_tiling_key_past_a_limit_is_refused_at_its_line(statement, define, source_line):
    with pytest.raises(TooLargeError) as caught:
        define(f"from npu_pypto.runtime.tiling_key import TilingKeyField, TilingKeySchema\n{statement}")
    assert source_line(caught.value.diagnostic.location) == statement


def test_what_python_evaluates_within_the_limits_keeps_its_value(define):
    expressions = [
        "sum([i * j % 7 for i in range(40) for j in [*range(i), 2**3] if j << 1])",
        "int(f'{12:0>{2 + 3}}{3.14159:.2f}'.replace('.', ''))",
        """len(f'{"a"!r:>6}{[1, (2,)]}')""",
        "len('%5d%% 99999999 %*d' % (1, 4, 2))",
        "{k: max(v, key=abs) for k, *v in [(1, -5, 2)]}[1]",
        "sum(a + b for a, b in zip((1, 2), (3, 4)))",
    ]
    out = torch.zeros(1, 8, dtype=torch.int64, device="npu")
    stores = "; ".join(f"x[0, {at}] = {text}" for at, text in enumerate(expressions))
    define(KERNEL.format(statement=stores))["kernel"](out, 1)
    assert out.cpu()[0, : len(expressions)].tolist() == list(map(eval, expressions))
