"""Each mistake gets its code, the user's line with a caret, and a hint."""

import re
import traceback
from pathlib import Path

import pytest
import torch

import pypto_pro.language as pl
from npu_core.errors import NpuError
from npu_pypto import errors

KERNEL = """
from dataclasses import dataclass

@dataclass
class Tiling:
    rows: int

def tile(address, shape=(16, 16), dtype=pl.DT_FP16, memory="Vec"):
    return pl.make_tile(pl.TileType(shape, dtype, getattr(pl.MemorySpace, memory)), addr=address)

def forever(n):
    return forever(n + 1)

@pl.jit()
def kernel(x: pl.Tensor[[16, 16], pl.DT_FP16], wide: pl.Tensor[[8, 8], pl.DT_FP32], n: pl.DT_INT32, tiling: Tiling):
    half = pl.TileType([16, 16], pl.DT_FP16)
    a, b, single, short = tile(0), tile(512), tile(1024, dtype=pl.DT_FP32), tile(2048, (8, 16))
    mat, left, right = tile(0, memory="Mat"), tile(0, memory="Left"), tile(0, memory="Right")
    acc = tile(0, dtype=pl.DT_FP32, memory="Acc")
    with pl.section_{unit}():
        {statement}
"""

LOCK = "pl.system.mutex_lock(pipe=pl.PipeType.V, mutex_id=3)"

IN_VECTOR = [
    ("PL_SYNTAX", "import math", "Import"),
    ("PL_SYNTAX", "for t in (a, b): pass", "pl.range"),
    ("PL_SYNTAX", "return 1", "cannot return"),
    ("PL_SYNTAX", "forever(n)", "nest"),
    ("PL_NAME", "pl.add(a, b, missing)", "missing"),
    ("PL_NAME", "pl.laod(a, x, [0, 0])", "is it `load`"),
    ("PL_NAME", "pl.struct('S', v=0).w = 1", "no field `w`"),
    ("PL_NAME", "while n: Tiling = Tiling", "assign it before"),
    ("PL_TYPE", "a + b", "pl.add"),
    ("PL_TYPE", "n // 0", "zero"),
    ("PL_TYPE", "assert x.shape[0] == 8, 'too tall'", "too tall"),
    ("PL_NOT_CONSTANT", "pl.make_tile(half, addr=n)", "addr"),
    ("PL_NOT_CONSTANT", "pl.TileType([n, 16], pl.DT_FP16)", "shape"),
    ("PL_NOT_CONSTANT", "pl.constexpr(n > 0)", "run-time"),
    ("PL_MERGE", "pl.exp(a, a if n else single)", "DT_FP32"),
    ("PL_MERGE", "(a, 1)[n]", "run-time index"),
    ("PL_ARGUMENT", "pl.add(a, b)", "rhs"),
    ("PL_ARGUMENT", "pl.load(x, a, [0, 0])", "must be a tile"),
    ("PL_ARGUMENT", "pl.load(a, x, [n / 2, 0])", "integer"),
    ("PL_ARGUMENT", "pl.store(x, a, [0, 0], order=[1, 0])", "ascending"),
    ("PL_ARGUMENT", "pl.cast(a, single, mode='round')", "CAST_RINT"),
    ("PL_ARGUMENT", "pl.store(x, a, [0, 0], relu_pre_mode=pl.ReluPreMode.NormalRelu)", "Acc"),
    ("PL_ARGUMENT", "pl.fillpad(a, b)", "pad"),
    ("PL_ARGUMENT", "pl.dump_data(x, offsets=[0, 0])", "together"),
    ("PL_SHAPE", "pl.add(a, b, short)", r"\[8, 16\]"),
    ("PL_SHAPE", "pl.add(short, short, b)", r"\[16, 16\]"),
    ("PL_SHAPE", "pl.sum(short, a, b)", "16 rows"),
    ("PL_SHAPE", "pl.move(short, a)", "offset"),
    ("PL_SHAPE", "pl.move(short, a, offset=[9, 0])", "17 rows"),
    ("PL_SHAPE", "pl.load(a, x, [0])", "2 axes"),
    ("PL_SHAPE", "pl.load(a, pl.make_tensor(x, [256]), [0])", "one valid row"),
    ("PL_SHAPE", "pl.set_validshape(a, [17, 16])", "17"),
    ("PL_SHAPE", "pl.dump_data(x, offsets=[0], shapes=[4])", "2 axes"),
    ("PL_SHAPE", "pl.dump_data(x, offsets=[0, 12], shapes=[2, 8])", "4 past the end of axis 1"),
    ("PL_NOT_CONSTANT", "print(n)", "pl.printf"),
    ("PL_DTYPE", "pl.add(a, b, single)", "DT_FP32"),
    ("PL_DTYPE", "pl.load(single, x, [0, 0])", "DT_FP16"),
    ("PL_DTYPE", "pl.shl(a, a, b)", "no `shl` on DT_FP16"),
    ("PL_DTYPE", "pl.struct('S', v=0).v = n / 2", "fraction"),
    ("PL_DTYPE", "pl.const(300, pl.DT_INT8)", "300"),
    ("PL_DTYPE", "pl.pto_assert(n)", "BOOL"),
    ("PL_SPACE", "pl.add(a, b, mat)", "Mat"),
    ("PL_SPACE", "pl.move(left, a)", "Vec to Left"),
    ("PL_LAYOUT", "mat[0:8, :]", "sliced"),
    ("PL_LAYOUT", "pl.dump_data(pl.make_tensor(x, [4, 4], [16, n]), offsets=[0, 0], shapes=[2, 2])", "stride"),
    ("PL_OFFSET", "pl.load(a, x, [16, 0])", "offset 16"),
    ("PL_OFFSET", "pl.store(x, a, [0, -1])", "offset -1"),
    ("PL_OFFSET", "pl.load_tile(a, x, [0, 1])", "offset 16"),
    ("PL_OFFSET", "pl.move(short, a, offset=[16, 0])", "offset 16"),
    ("PL_OFFSET", "pl.struct_array(2, 'S', v=0)[2]", "index 2"),
    ("PL_ADDRESS", "pl.make_tile(half, addr=8)", "multiple of 32"),
    ("PL_ADDRESS", "pl.make_tile(half, addr=253952 - 480)", "253984"),
    ("PL_ADDRESS", "pl.make_tile_group(type=half, addrs=[0, 256], mutex_ids=[0, 1])", "overlap"),
    ("PL_ADDRESS", "pl.exp(tile(32), a)", "starts inside"),
    ("PL_ADDRESS", "pl.transpose(a, a)", "overlap"),
    ("PL_MUTEX", "pl.make_tile_group(type=half, addrs=0, mutex_ids=[32])", "32"),
    ("PL_MUTEX", "pl.make_tile_group(type=half, addrs=0, mutex_ids=[[1, 1]])", "distinct"),
    ("PL_MUTEX", f"{LOCK}; {LOCK}", "still locked"),
    ("PL_MUTEX", f"{LOCK}; pl.exp(a, pl.make_tile_group(type=half, addrs=0, mutex_ids=[3])[0])", "auto_mutex"),
    ("PL_EVENT", "pl.system.sync_src(set_pipe=pl.PipeType.V, wait_pipe=pl.PipeType.S, event_id=16)", "0 to 15"),
    ("PL_FORMAT", "pl.printf('%s', n)", "%s"),
    ("PL_FORMAT", "pl.printf('%ld', n)", "length"),
    ("PL_FORMAT", "pl.printf('100%%')", "percent"),
    ("PL_FORMAT", "pl.printf('%d %d', n)", "2 values"),
    ("PL_FORMAT", "pl.printf('%u', n)", "%d"),
    ("PL_FORMAT", "pl.printf('%f', x[0, 0])", "f16"),
    ("PL_FORMAT", "pl.printf('%p', n)", "pointers"),
    ("PL_FORMAT", "pl.printf(n)", "constant string"),
    ("PL_SECTION", "pl.matmul(acc, left, right)", "section_cube"),
    ("PL_SECTION", "pl.load(mat, x, [0, 0])", "section_cube"),
    ("PL_SECTION", "with pl.section_cube(): pass", "never run"),
    ("PL_TILING_DATA", "tiling.cols", "rows"),
    ("PL_TILING_DATA", "tiling.rows = 1", "only reads"),
    ("PL_DTYPE", "pl.sort32(a, b, a)", "indices"),
    ("PL_UNSUPPORTED", "pl.parse(a)", "separate IR programs"),
    ("PL_UNSUPPORTED", "pl.make_tensor(x, [8], dtype=pl.DT_HF4)", "DT_HF4"),
]
IN_CUBE = [
    ("PL_SECTION", "pl.exp(a, b)", "section_vector"),
    ("PL_SPACE", "pl.matmul(acc, right, left)", "Left"),
    ("PL_SPACE", "pl.load(left, x, [0, 0])", "Vec or Mat"),
    ("PL_SPACE", "pl.store(x, mat, [0, 0])", "Vec or Acc"),
    ("PL_DTYPE", "pl.matmul(tile(0, memory='Acc'), left, right)", "DT_FP32"),
    ("PL_SHAPE", "pl.matmul(acc, left, tile(0, (32, 16), memory='Right'))", "32 rows"),
    ("PL_LAYOUT", "pl.make_tile(pl.TileType([16, 16], pl.DT_FP16, pl.MemorySpace.Right, layout=pl.NZ), addr=0)", "ZN"),
    ("PL_ARGUMENT", "pl.dump_data(acc)", "workspace"),
    ("PL_DTYPE", "pl.dump_data(acc, workspace=x)", "workspace"),
    ("PL_SHAPE", "pl.dump_data(acc, workspace=wide)", "smaller"),
    ("PL_DTYPE", "pl.store(pl.make_tensor(x, [16, 16], dtype=pl.DT_BF16), acc, [0, 0], scale=0.5)", "with a scale"),
]


@pytest.mark.parametrize(
    ("unit", "code", "statement", "words"),
    [*(("vector", *case) for case in IN_VECTOR), *(("cube", *case) for case in IN_CUBE)],
)
def test_a_mistake_in_a_kernel(unit, code, statement, words, define, source_line):
    names = define(KERNEL.format(unit=unit, statement=statement))
    x, wide = torch.zeros(16, 16, dtype=torch.float16, device="npu"), torch.zeros(8, 8, device="npu")
    with pytest.raises(errors.ParserError, match=words) as caught:
        names["kernel"](x, wide, 1, names["Tiling"](1))
    found = caught.value.diagnostic
    assert found.kind == code
    assert source_line([*found.location.chain()][-1]) == statement
    assert "^" in str(caught.value)
    assert found.hint
    assert "npu_pypto/" not in "".join(traceback.format_exception(caught.value))


def test_an_error_in_a_helper_shows_the_place_and_the_call(define, tmp_path):
    names = define("""
        def scale(tile):
            说明 = "caret"; pl.mul(tile, tile, factor)

        @pl.jit()
        def kernel(n: pl.DT_INT32):
            scale(pl.make_tile(pl.TileType([8, 8], pl.DT_FP32), addr=0))
    """)
    with pytest.raises(errors.UndefinedVariableError) as caught:
        names["kernel"](1)
    assert str(caught.value).splitlines() == [
        "error[PL_NAME]: `factor` is not defined here",
        f"  --> {tmp_path}/kernels.py:4",
        '    4 |     说明 = "caret"; pl.mul(tile, tile, factor)',
        "      |                                        ^",
        f"  --> {tmp_path}/kernels.py:8: called from here",
        "    8 |     scale(pl.make_tile(pl.TileType([8, 8], pl.DT_FP32), addr=0))",
        "      |     ^",
        "  hint: check the spelling; a TilingKey's fields need @pl.jit(tiling_key=...)",
    ]


@pytest.mark.parametrize(
    ("code", "statement", "words"),
    [
        ("PL_SYNTAX", "pl.get_block_idx()", "only inside a kernel"),
        ("PL_SHAPE", "pl.TileType([8], pl.DT_FP32)", "2D"),
        ("PL_SIGNATURE", "pl.Tensor[[16]]", "a shape and a dtype"),
        ("PL_SIGNATURE", "pl.jit('a5')", "takes a function"),
        ("PL_SIGNATURE", "pl.jit(name=3)", "`name`"),
        ("PL_SIGNATURE", "pl.vector_function(3)", "takes a function"),
        ("PL_SIGNATURE", "pl.simt.function(max_threads=0)", "max_threads"),
        ("PL_SIGNATURE", "def k(x: pl.Ptr, n: pl.DT_INT32): pass\npl.jit(k)(None, 1)", "needs an annotation"),
        ("PL_PIPELINE", "pl.pipeline.PipelineConfig(preload=-1)", "preload"),
        ("PL_TILING_KEY", "TilingKeyField(bits=1, values=2)", "list them"),
    ],
)
def test_a_mistake_outside_a_kernel(code, statement, words, define, source_line):
    with pytest.raises(NpuError, match=words) as caught:
        define(f"from pypto_pro.runtime.tilingkey import TilingKeyField\n{statement}")
    found = caught.value.diagnostic
    assert (found.kind, source_line(found.location)) == (code, statement.splitlines()[0])
    assert "npu_pypto/" not in "".join(traceback.format_exception(caught.value))


def test_a_tile_whose_rows_no_chip_can_hold_is_warned_of(define, capfd):
    define("""
        @pl.jit()
        def kernel():
            fine = pl.make_tile(pl.TileType([8, 8], pl.DT_FP32, valid_shape=[8, 3]), addr=0)
            narrow = pl.make_tile_group(type=pl.TileType([8, 3], pl.DT_FP32), addrs=256, mutex_ids=[0, 1])
    """)["kernel"]()
    shown = capfd.readouterr().err
    (warning,) = (line for line in shown.splitlines() if "WARNING" in line)
    assert "the rows of `narrow` have 12 bytes" in warning and "kernels.py:6" in shown


def test_the_guide_explains_every_code():
    guide = (Path(__file__).parents[3] / "docs/guides/pypto.md").read_text()
    codes = {getattr(errors, name).kind for name in errors.__all__} - {errors.ParserError.kind}
    codes |= {
        "PL_NOT_PORTABLE",
        "PL_NZ_ORDER",
        "PL_SIX_DECIMALS",
        "PL_VENDOR_REFUSES",
    }  # These have no class of their own.
    assert codes == set(re.findall(r"^\| `(PL_\w+)`", guide, re.MULTILINE))


def test_the_caret_of_an_error_in_host_code_counts_characters():
    with pytest.raises(errors.PipelineError) as caught:
        print("流水线", pl.pipeline.PipelineConfig(preload=-1))
    place = caught.value.diagnostic.location
    assert place.file_lines()[place.line - 1][place.column :].startswith("pl.pipeline.PipelineConfig(")
