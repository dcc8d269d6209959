"""The simulator on hosts other than this one."""

import platform
import shutil
import subprocess
from pathlib import Path

import pytest
import torch

from npu_core import ir, pipeline, simulator
from npu_core.ir import DType
from npu_core.ops.plugin import npu_instructions

CROSS_COMPILER, EMULATOR = "aarch64-linux-gnu-g++", "qemu-aarch64"
BLOCKS, ROWS, COLS = 3, 5, 61
on_x86 = pytest.mark.skipif(platform.machine() != "x86_64", reason="needs an x86-64 host")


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


def write_sources(folder):
    kernel = every_meaning()
    for name, text in pipeline.generate(kernel, pipeline.Options(mode="fast")).files.items():
        (folder / name).write_text(text)
    runtime = sorted((simulator.INCLUDE_DIR.parent / "runtime").glob("*.cpp"))
    (folder / "runtime.cpp").write_text("".join(f'#include "{file}"\n' for file in runtime))  # As one unit.
    flags = ["-std=c++17", "-O2", "-ffp-contract=off", "-fwrapv", "-fno-strict-aliasing", "-Wno-psabi", "-fopenmp"]
    return kernel, [*flags, f"-I{simulator.INCLUDE_DIR}", folder / "call_kernel.cpp", folder / "runtime.cpp"]


@on_x86
@pytest.mark.slow
def test_kernels_and_the_runtime_build_for_avx512(tmp_path):
    _, arguments = write_sources(tmp_path)
    subprocess.run(["g++", "-march=x86-64-v4", "-fPIC", "-save-temps", "-c", *arguments], check=True, cwd=tmp_path)
    assert "%zmm" in (tmp_path / "call_kernel.s").read_text()


@on_x86
@pytest.mark.slow
@pytest.mark.skipif(not (shutil.which(CROSS_COMPILER) and shutil.which(EMULATOR)), reason="needs a cross compiler")
def test_an_arm_host_gives_the_same_bits(tmp_path):
    kernel, arguments = write_sources(tmp_path)
    program = tmp_path / "program"
    main = Path(__file__).with_name("file_launcher.cpp")
    subprocess.run([CROSS_COMPILER, "-static", main, *arguments, "-o", program], check=True)
    generator = torch.Generator().manual_seed(0)
    x = torch.randn(BLOCKS, 3, ROWS, COLS, generator=generator)
    x[:, :2] *= 10.0 ** torch.randint(-8, 12, (BLOCKS, 2, ROWS, COLS), generator=generator)
    x[0, :2, 0, :6] = torch.tensor([0.0, -0.0, torch.inf, -torch.inf, torch.nan, 1e-41])
    here = torch.zeros(80, BLOCKS, ROWS, COLS)
    pipeline.build(kernel).launch(x, here)
    command = [EMULATOR, program, str(x.nbytes), str(here.nbytes)]
    output = subprocess.run(command, input=x.numpy().tobytes(), check=True, capture_output=True).stdout
    there = torch.frombuffer(bytearray(output), dtype=torch.float32).view(here.shape)
    assert torch.equal(here.isnan(), there.isnan())
    assert torch.equal(*(result.masked_fill(here.isnan(), 0).view(torch.int32) for result in (here, there)))
