"""The simulator on hosts other than this one."""

import platform
import shutil
import subprocess
from pathlib import Path

import pytest
import torch

from npu_core import ir, pipeline, simulator
from npu_core.chips import Space
from npu_core.ir import DType
from npu_core.ops.plugin import npu_instructions

CROSS_COMPILER, EMULATOR = "aarch64-linux-gnu-g++", "qemu-aarch64"
BLOCKS, ROWS, COLS = 3, 5, 61
on_x86 = pytest.mark.skipif(platform.machine() != "x86_64", reason="needs an x86-64 host")
with_cross_compiler = pytest.mark.skipif(
    not (shutil.which(CROSS_COMPILER) and shutil.which(EMULATOR)), reason="needs a cross compiler"
)


def every_meaning():
    """Each float instruction, cast and reduction, on several cores that meet at a barrier."""
    b = ir.Builder()
    x = ir.Tensor.dense(b.pointer("x", DType.F32), (BLOCKS, 3, ROWS, COLS))
    y = ir.Tensor.dense(b.pointer("y", DType.F32), (80, BLOCKS, ROWS, COLS))
    functions = [
        lambda *args, op=op: ir.apply(op.name, *args[: len(op.ports) - 1])
        for op in npu_instructions()
        if op.is_elementwise and op.dtypes and any(DType.F32 in dtypes for dtypes in op.dtypes.values())
        if op.name not in ("select", "broadcast", "iota")
    ]
    functions += [lambda a, b, c, to=to: ir.cast(a, to) for to in DType if to.torch_name and to is not DType.U64]
    for place, function in enumerate([*functions, "sum", "prod", "max", "min", "transpose"]):
        with b.parallel(("r", ROWS, ROWS), ("c", COLS, COLS)) as (r, c):
            args = [ir.Element(x, (ir.BLOCK_IDX, ir.Const(i), r, c)) for i in range(3)]
            if callable(function):
                b.store(y, (place, ir.BLOCK_IDX, r, c), ir.cast(function(*args), DType.F32))
            elif function == "transpose":
                b.store(y, (place, ir.BLOCK_IDX, r, c), ir.Element(x, (ir.ZERO, ir.ZERO, ir.ZERO, c * ROWS + r)))
            else:
                b.reduce(y, (place, ir.BLOCK_IDX, 0, r), args[2], function)
                b.reduce(y, (place, ir.BLOCK_IDX, 1, c), args[2], function)
        b.call("sync_all")
    return pipeline.lower(b.finish("every_meaning", block_dim=BLOCKS))


def product(dtype, wide):
    b = ir.Builder()
    x = ir.Tensor.dense(b.pointer("x", dtype), (300, 300))
    y = ir.Tensor.dense(b.pointer("y", wide), (2, 23, 45))
    sums = ir.View.of(b.buffer("sums", wide, (32, 48), Space.L0C), sizes=(23, 45))
    for place, rhs in enumerate([ir.View.of(x, sizes=(299, 45)), ir.View.of(x, sizes=(45, 299)).transposed()]):
        b.call("matmul", sums, ir.View.of(x, (7, 1), (23, 299)), rhs)
        b.call("drain", ir.View.of(y, (place, 0, 0), (23, 45)), sums)
    return pipeline.lower(b.finish("product"))


def write_sources(folder, kernel):
    for name, text in pipeline.generate(kernel, pipeline.Options(mode="fast")).files.items():
        (folder / name).write_text(text)
    runtime = sorted((simulator.INCLUDE_DIR.parent / "runtime").glob("*.cpp"))
    (folder / "runtime.cpp").write_text("".join(f'#include "{file}"\n' for file in runtime))  # As one unit.
    flags = ["-std=c++17", "-O2", "-ffp-contract=off", "-fwrapv", "-fno-strict-aliasing", "-Wno-psabi", "-fopenmp"]
    return [*flags, f"-I{simulator.INCLUDE_DIR}", folder / "call_kernel.cpp", folder / "runtime.cpp"]


@on_x86
@pytest.mark.slow
def test_kernels_and_the_runtime_build_for_avx512(tmp_path):
    arguments = write_sources(tmp_path, every_meaning())
    subprocess.run(["g++", "-march=x86-64-v4", "-fPIC", "-save-temps", "-c", *arguments], check=True, cwd=tmp_path)
    assert "%zmm" in (tmp_path / "call_kernel.s").read_text()


def on_arm(folder, kernel, x, like, arch="armv8-a"):
    program, main = folder / "program", Path(__file__).with_name("file_launcher.cpp")
    sources = main, *write_sources(folder, kernel)
    subprocess.run([CROSS_COMPILER, f"-march={arch}", "-static", *sources, "-o", program], check=True)
    command = [EMULATOR, program, str(x.nbytes), str(like.nbytes)]
    output = subprocess.run(command, input=x.numpy().tobytes(), check=True, capture_output=True).stdout
    return torch.frombuffer(bytearray(output), dtype=like.dtype).view(like.shape)


@on_x86
@pytest.mark.slow
@with_cross_compiler
def test_an_arm_host_gives_the_same_bits(tmp_path):
    kernel = every_meaning()
    generator = torch.Generator().manual_seed(0)
    x = torch.randn(BLOCKS, 3, ROWS, COLS, generator=generator)
    x[:, :2] *= 10.0 ** torch.randint(-8, 12, (BLOCKS, 2, ROWS, COLS), generator=generator)
    x[0, :2, 0, :6] = torch.tensor([0.0, -0.0, torch.inf, -torch.inf, torch.nan, 1e-41])
    here = torch.zeros(80, BLOCKS, ROWS, COLS)
    pipeline.build(kernel).launch(x, here)
    there = on_arm(tmp_path, kernel, x, here)
    assert torch.equal(here.isnan(), there.isnan())
    assert torch.equal(*(result.masked_fill(here.isnan(), 0).view(torch.int32) for result in (here, there)))


@on_x86
@pytest.mark.slow
@with_cross_compiler
@pytest.mark.parametrize("dtype, wide", [(DType.F32, DType.F32), (DType.I8, DType.I32)])
def test_an_arm_host_gives_the_same_products(tmp_path, dtype, wide):
    kernel = product(dtype, wide)
    x = (torch.rand(300, 300, generator=torch.Generator().manual_seed(0)) * 255 - 128).to(
        getattr(torch, dtype.torch_name)
    )
    here = torch.zeros(2, 23, 45, dtype=getattr(torch, wide.torch_name))
    pipeline.build(kernel).launch(x, here)
    assert here.any() and torch.equal(here, on_arm(tmp_path, kernel, x, here, "armv8.2-a+dotprod"))
