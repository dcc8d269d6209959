import itertools
import linecache
import runpy
import textwrap

import pytest
import torch

import pypto_pro.language as pl
from npu_core import ir, pipeline

DTYPES = {
    torch.float32: pl.DT_FP32,
    torch.float16: pl.DT_FP16,
    torch.bfloat16: pl.DT_BF16,
    **{
        getattr(torch, f"{sign}int{bits}"): pl.DataType[f"{sign}int{bits}".upper()]
        for sign in ("", "u")
        for bits in (8, 16, 32, 64)
    },
}


@pytest.fixture(autouse=True)
def work_path(tmp_path, monkeypatch):
    """Keeps build folders out of the repository."""
    monkeypatch.setenv("ASCEND_WORK_PATH", str(tmp_path))
    return tmp_path


@pytest.fixture
def define(tmp_path):
    """Run source text as a module in a file, and give its names."""

    def run(text, name="kernels.py"):
        path = tmp_path / name
        path.write_text("import pypto_pro.language as pl\n" + textwrap.dedent(text), encoding="utf-8")
        return runpy.run_path(str(path))

    return run


@pytest.fixture
def source_line():
    """The text of the line that an error points at."""
    return lambda location: linecache.getline(location.file, location.line).strip()


def make_tiles(kinds, addresses):
    return (pl.make_tile(kinds[0], addr=addresses[0]), *make_tiles(kinds[1:], addresses[1:])) if kinds else ()


@pytest.fixture
def on_tiles():
    """Run `step` on a Vec tile for each matrix, and give what the tiles then hold.

    A pair of a matrix and a dtype of the language gives a tile of that dtype with the matrix's bytes.
    """

    def run(step, *operands):
        pairs = [each if isinstance(each, tuple) else (each, DTYPES[each.dtype]) for each in operands]
        kinds, addresses, size = [], [], 0
        for matrix, dtype in pairs:
            rows, cols = matrix.shape
            layout = pl.DN if cols == 1 else pl.ND
            kinds.append(pl.TileType([rows, cols * matrix.itemsize * 8 // dtype.get_bit()], dtype, layout=layout))
            addresses.append(size)
            size += -(-matrix.nbytes // 32) * 32

        @pl.jit(auto_mutex=False)
        def kernel(memory: pl.Tensor[[size], pl.DT_UINT8]):
            everything = pl.make_tile(pl.TileType([1, size], pl.DT_UINT8), addr=0)
            pl.load(everything, memory, [0])
            pl.system.bar_all()
            step(*make_tiles(kinds, addresses))
            pl.system.bar_all()
            pl.store(memory, everything, [0])

        memory = torch.zeros(size, dtype=torch.uint8)
        views = [
            memory[at : at + m.nbytes].view(m.dtype).view(m.shape) for at, (m, _) in zip(addresses, pairs, strict=True)
        ]
        for view, (matrix, _) in zip(views, pairs, strict=True):
            view.copy_(matrix)
        kernel(on_device := memory.npu())
        memory.copy_(on_device)
        return views

    return run


@pytest.fixture
def ir_of():
    """The IR of a kernel that has been launched in one form."""

    def only(kernel):
        (translation,) = kernel._kernel_def_by_static_signature.values()
        assert ir.parse(ir.to_text(translation.kernel)).body == translation.kernel.body
        return translation.kernel

    return only


@pytest.fixture
def for_ascend(ir_of):
    """What the target `ascend` writes for a kernel that has been launched."""

    def text(kernel):
        options = pipeline.Options(target="ascend")
        return pipeline.generate(pipeline.lower(ir_of(kernel), options), options).files["kernel.cpp"]

    return text


_CASE = """
@pl.vector_function
def case_{at}(data, out):
    every = vf.create_mask(dtype=pl.DT_UINT8)
    {steps}
"""
_CASES = """
from pypto_pro.language import CastLayout, DataCopyMode, LoadDist, MaskPattern, MergeMode, StoreDist, VFRoundMode
T = pl.{dtype}
{cases}
def body(x: pl.Tensor[{shape}, T], y: pl.Tensor[{results}, T]):
    data = pl.make_tile_group(type=pl.TileType({shape}, T), addrs=0, mutex_ids=[0]).current()
    out = pl.make_tile_group(type=pl.TileType({results}, T), addrs=0x10000, mutex_ids=[1]).current()
    pl.load(data, x, [0, 0])
    pl.load(out, y, [0, 0])
    {calls}
    pl.store(y, out, [0, 0])
"""


@pytest.fixture
def in_registers(define, ir_of, for_ascend):
    """Run each case as a vector function over the tile `data`, and give the 512 bytes at `out` that each then has.

    A case is statements between semicolons. If it ends with an expression, that register is stored. Bytes that no
    case writes are 0x5a. The target `ascend` must be able to write the kernel.
    """

    def run(data, cases, on_chip=True):
        width, texts = 512 // data.itemsize, []
        for at, case in enumerate(cases):
            *steps, last = case.split("; ")
            stored = last if last.startswith(("vf.store", "vf.scatter")) else None
            steps.append(stored or f"vf.store_align(out, vf.bit_cast({last}, pl.DT_UINT8), every)")
            texts.append(_CASE.format(at=at, steps="\n    ".join(steps)))
        calls = "\n    ".join(f"case_{at}(data, out + {at * width})" for at in range(len(cases)))
        shapes = {"shape": list(data.shape), "results": [len(cases), width], "dtype": f"DT_{DTYPES[data.dtype].name}"}
        body = define(_CASES.format(cases="".join(texts), calls=calls, **shapes), f"cases_{next(numbers)}.py")["body"]
        kernel, found = pl.jit(body), torch.full((len(cases), 512), 0x5A, dtype=torch.uint8).view(data.dtype).npu()
        kernel(data.npu(), found)
        assert for_ascend(kernel).count("__VEC_SCOPE__") == len(cases) if on_chip else ir_of(kernel)
        return dict(zip(cases, found.cpu().view(torch.uint8), strict=True))

    numbers = itertools.count()
    return run
