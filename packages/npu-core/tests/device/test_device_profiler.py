"""`torch_npu.profiler`, for eager operators."""

import csv
import json

import pytest
import torch
from torch.utils.flop_counter import FlopCounterMode

from npu_core.chips import current_chip


@pytest.fixture
def profiler(torch_npu):
    return torch_npu.profiler


@pytest.fixture
def profile(profiler, tmp_path):
    def make(level="Level1", analyse_flag=True, mstx=False, **options):
        config = profiler._ExperimentalConfig(profiler_level=level, mstx=mstx, mstx_domain_exclude=["quiet"])
        handler = profiler.tensorboard_trace_handler(str(tmp_path), "rank", analyse_flag)
        return profiler.profile(on_trace_ready=handler, experimental_config=config, **options)

    return make


def rows(root, name):
    paths = sorted(root.glob(f"rank_*_ascend_pt/ASCEND_PROFILER_OUTPUT/{name}.csv"))
    return [row for path in paths for row in csv.DictReader(path.read_text().splitlines(keepends=True))]


def column(root, name, key):
    return [row[key] for row in rows(root, name)]


def test_each_kernel_gets_a_row_with_its_roofline(profile, tmp_path, torch_npu):
    a, table = torch.ones(512, 512), torch.ones(4096, 64, device="npu")
    with profile(record_shapes=True, with_stack=True) as prof, torch.profiler.record_function('a "block", named'):
        a = a.npu()
        product = a @ a.T
        torch.empty_like(a).zero_()
        torch.nn.functional.embedding(torch.tensor([1, 2]).npu(), table)
        assert torch_npu.npu_swiglu(product).sum().cpu() > 0
    kernels, chip = rows(tmp_path, "kernel_details"), current_chip()
    assert [row["Type"] for row in kernels] == ["MatMulV2", "ZerosLike", "Embedding", "Swiglu", "ReduceSum"]
    assert [row["Accelerator Core"] for row in kernels[:2]] == ["AI_CORE", "AI_VECTOR_CORE"]
    assert kernels[0]["Input Shapes"] == '"512,512;512,512"' and kernels[0]["Time Source"] == "modelled (roofline)"
    per_microsecond = chip.gm_bytes_per_cycle * chip.cube_cores * chip.clock_mhz
    times = [float(row["Duration(us)"]) for row in kernels]
    least = [3 * a.nbytes / per_microsecond, a.nbytes / per_microsecond, 0]
    launches = [1.7 + 5 * min(1, size / (32 << 10) / chip.vector_cores) for size in (3 * a.nbytes, a.nbytes, 1040)]
    assert times[:3] == pytest.approx([sum(pair) for pair in zip(least, launches, strict=True)], abs=2e-3)
    cube = 512**3 / (16 * 16 * 8) / chip.cube_cores / chip.clock_mhz
    assert float(kernels[0]["aic_mac_time(us)"]) == pytest.approx(cube, abs=1e-3)

    assert column(tmp_path, "task_time", "kernel_name")[1:-1] == [row["Type"] for row in kernels]
    assert sum(map(float, column(tmp_path, "op_statistic", "Ratio(%)"))) == pytest.approx(100, abs=0.01)
    block, *operators = rows(tmp_path, "operator_details")
    assert (block["Name"], float(block["Device Total Duration(us)"])) == ('a "block", named', pytest.approx(sum(times)))
    product_row = next(row for row in operators if row["Name"] == "aten::mm")
    assert product_row["Input Shapes"] == "512,512;512,512" and product_row["Call Stack"].startswith(__file__)
    prof.export_stacks(tmp_path / "stacks.log", "self_npu_time_total")
    assert len((tmp_path / "stacks.log").read_text().splitlines()) == 5


def test_a_schedule_records_its_active_steps_with_their_backward_passes(profile, profiler, tmp_path):
    x = torch.ones(8, device="npu", requires_grad=True)
    steps = profiler.schedule(wait=1, warmup=1, active=2, repeat=2, skip_first=1)
    with profile("Level0", schedule=steps, activities=[profiler.ProfilerActivity.NPU], profile_memory=True) as prof:
        for _ in range(12):
            torch.autograd.grad(x.exp(), x, x)
            prof.step()
    found = [(row["Step Id"], row["Type"]) for row in rows(tmp_path, "kernel_details")]
    assert found == [(step, kind) for step in "3478" for kind in ("Exp", "Mul")]
    assert column(tmp_path, "step_trace_time", "Step") == list("3478") and len(list(tmp_path.iterdir())) == 2
    assert not rows(tmp_path, "op_statistic") and not rows(tmp_path, "operator_details")
    assert (
        float(column(tmp_path, "operator_memory", "Duration(us)")[0]) > 0 and len(rows(tmp_path, "memory_record")) == 8
    )


def test_records_are_analysed_later_and_hold_markers(profile, profiler, tmp_path):
    mstx, x = torch.npu.mstx, torch.ones(4, 4, device="npu")
    with profile(analyse_flag=False, mstx=True) as prof, torch.inference_mode():
        assert [mstx.range_push("outer"), mstx.range_push("inner"), mstx.range_pop(), mstx.range_pop()] == [0, 1, 1, 0]
        mstx.mark("left out", domain="quiet")
        mstx.mstx_range("layer")(torch.nn.functional.linear)(x, x)
    assert not rows(tmp_path, "kernel_details")
    profiler.profiler.analyse(str(tmp_path))
    assert column(tmp_path, "kernel_details", "Type") == ["MatMulV2"]
    prof.export_chrome_trace(str(tmp_path / "trace.json"))
    events = json.loads((tmp_path / "trace.json").read_text())
    assert events == json.loads(next(tmp_path.glob("*/*/trace_view.json")).read_text())
    assert [event["name"] for event in events if event.get("cat") == "mstx"] == ["inner", "outer", "layer"]
    assert any("modelled" in event["args"].get("labels", "") for event in events)


def test_flops_are_counted_with_and_without_pauses(torch_npu):
    x, counter = torch.ones(1, 2, 8, 16, device="npu"), torch_npu.utils.FlopsCounter()
    counter.start()
    try:
        x[0, 0] @ x[0, 0].T
        counter.pause()
        torch.nn.functional.scaled_dot_product_attention(x, x, x)
        assert counter.get_flops() == [2048, 2048 + 4 * 2048]
    finally:
        counter.stop()


def test_fused_operators_have_their_gradients_under_any_dispatch_mode(profile, torch_npu, tmp_path):
    x = torch.randn(2, 8, device="npu", requires_grad=True)
    expected = torch.autograd.grad(torch_npu.npu_swiglu(x), x, x[:, :4])
    for mode in (profile(), FlopCounterMode(display=False)):
        with mode:
            torch.testing.assert_close(torch.autograd.grad(torch_npu.npu_swiglu(x), x, x[:, :4]), expected)
    assert column(tmp_path, "kernel_details", "Type")[:2] == ["Swiglu", "SwigluBackward"]
