"""The kernels of all three front ends, under both profilers and with NZ tensors."""

import csv

import pytest
import torch

import inductor_npu_ext  # noqa: F401
import pypto_pro.language as pl
from npu_core.device import torch_npu
from npu_core.errors import AICError
from npu_tilelang_migrate import standin as tilelang
from npu_tilelang_migrate.standin import language as T

pytestmark = pytest.mark.slow


@pl.jit()
def increment(x: pl.Tensor[[pl.DYNAMIC, 64], pl.DT_FP32]):
    with pl.section_vector():
        tile = pl.make_tile(pl.TileType([64, 64], pl.DT_FP32), addr=0)
        pl.load(tile, x, [0, 0])
        pl.system.bar_all()
        pl.add(tile, tile, 1.0)
        pl.system.bar_all()
        pl.store(x, tile, [0, 0])


@tilelang.jit(out_idx=[1], target="npuir")
def make_copy():
    @T.prim_func
    def copy_rows(x: T.Tensor((64, 64), "float32"), y: T.Tensor((64, 64), "float32")):
        with T.Kernel(1, is_npu=True) as (_block, _):
            rows = T.alloc_ub((64, 64), "float32")
            T.copy(x, rows)
            T.copy(rows, y)

    return copy_rows


@torch.library.custom_op("profiled::increment", mutates_args=["x"])
def increment_as_operator(x: torch.Tensor) -> None:
    increment(x)


def test_both_profilers_name_each_launch_and_change_no_result(tmp_path):
    copy, double = make_copy(), torch.compile(lambda x: x * 2)
    x = torch_npu.npu_format_cast(torch.zeros(64, 64, device="npu"), 29)

    def run():
        increment_as_operator(x)
        return double(copy(x))

    config = torch_npu.profiler._ExperimentalConfig(profiler_level=torch_npu.profiler.ProfilerLevel.Level1)
    handler = torch_npu.profiler.tensorboard_trace_handler(tmp_path)
    with torch_npu.profiler.profile(on_trace_ready=handler, experimental_config=config):
        results = [run(), run()]
    with torch.profiler.profile() as prof:
        results.append(run())
    assert [result.unique().item() for result in results] == [2, 4, 6]

    rows = list(csv.DictReader(next(tmp_path.rglob("kernel_details.csv")).read_text().splitlines()))
    names = [row["Name"] for row in rows]
    assert names == ["increment", "copy_rows", names[2]] * 2 and "mul" in names[2]
    assert {row["Time Source"] for row in rows} == {"modelled (cycle model)"}
    assert rows[0]["Input Formats"] == "FRACTAL_NZ" and float(rows[0]["aiv_vec_ratio"]) > 0
    assert float(rows[0]["Duration(us)"]) > float(rows[1]["Duration(us)"]) > 0
    assert [event.name for event in prof.events() if event.name in names] == names[:3]


def test_a_fault_reaches_the_script():
    with torch_npu.profiler.profile(), pytest.raises(AICError, match="leave axis 0 of `x`"):
        increment(torch.zeros(3, 64, device="npu"))


def test_a_tilelang_kernel_sees_the_bytes_of_an_nz_tensor():
    x = torch.arange(64.0 * 64).view(64, 64)
    seen = make_copy()(torch_npu.npu_format_cast(x.npu(), 29))
    assert torch.equal(seen.cpu().view(4, 64, 16), x.view(64, 4, 16).transpose(0, 1))
