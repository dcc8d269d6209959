import linecache
import runpy
import textwrap

import pytest
import torch

import pypto_pro.language as pl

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
