"""Launches on the target `ascend`. test_ascend_launcher.py runs these on the machine with the test doubles."""

import re

import pytest
import torch

from npu_core import device, dumps, ir, pipeline
from npu_core.chips import find_chip
from npu_core.errors import AICError, CompileError, LaunchError, LoadError, TargetError

device.ensure_device()
torch_npu = pytest.importorskip("torch_npu")

FIRST_STREAM = 0x5000
SHIFT = """
@logical(version=1)
def {name}(x: pointer(f32), y: pointer(f32), n: i64, parts: i32, shift: f32):
    X = tensor(x, f32, [n], [1])
    Y = tensor(y, f32, [n], [1])
    with host:
        share = (n + cast(parts, i64) - 1) // cast(parts, i64)
        first = workspace(f32, 100)
        second = workspace(f32, share * 4)
        block_dim = cast(parts, i64)
    for i in parallel((min(share, 64), 64)):
        Y[block_idx * share + i] = X[block_idx * share + i] + shift
"""
STATIC = """
@placed(version=1)
def {name}(x: pointer(f32)):
    with host:
        block_dim = {blocks}
    sync_all()
"""


def build(text, **options):
    return pipeline.build(ir.parse(text, "kernel.txt"), pipeline.Options(**{"wrapper": True, **options})).launch


@pytest.fixture(scope="module")
def shift():
    return build(SHIFT.format(name="shift"))


@pytest.fixture
def x():
    torch_npu.launches()
    return torch.zeros(100, device="npu")


def test_a_chip_with_torch_npu_is_the_default():
    assert (pipeline.Options().target, pipeline.Options().chip.name) == ("ascend", "Ascend910B3")
    assert not device.is_simulated()


@pytest.mark.parametrize("wrapper", [True, False])
def test_the_entry_gets_the_tensors_the_workspaces_the_scalars_and_the_tiling(wrapper, x):
    launch, y = build(SHIFT.format(name="shift"), wrapper=wrapper), x[10:]
    before, _ = torch.npu.memory_allocated(), torch.npu.reset_peak_memory_stats()
    launch(x, y, 90, 7, 0.5)
    [[entry, block_dim, stream, *pointers, first, second, n, parts, value, share]] = torch_npu.launches()
    assert (entry, block_dim, stream, pointers) == ("shift_kernel", 7, FIRST_STREAM, [x.data_ptr(), x.data_ptr() + 40])
    assert (n, parts, value, share, second - first) == (90, 7, 0.5, 13, 512)
    # On this chip the allocator adds 32 bytes to the 1024 of the workspaces, and rounds up to 512.
    assert (torch.npu.max_memory_allocated() - before, torch.npu.memory_allocated()) == (1536, before)


def test_launches_wait_in_the_task_queue_with_their_own_arguments(shift, x, monkeypatch):
    monkeypatch.delenv("ASCEND_LAUNCH_BLOCKING")
    other = x.to("npu:1")
    shift(x, x, 10, 2, 1.5)
    shift(other, None, 30, 3, 2.5)
    shift(x, x, 0, 1, 0.5)
    assert torch_npu.launches() == []
    device.synchronize()
    found = [(row[1], row[2] - FIRST_STREAM, row[4], *row[-2:]) for row in torch_npu.launches()]
    assert found == [(2, 0, x.data_ptr(), 1.5, 5), (3, 1, 0, 2.5, 10), (1, 0, x.data_ptr(), 0.5, 0)]


def test_cores_that_meet_get_the_address_of_their_events(x):
    build(STATIC.format(name="meet", blocks=40))(x)
    build(STATIC.format(name="idle", blocks=0))(x)
    assert torch_npu.launches() == [["meet_mix_aiv", 40, FIRST_STREAM, x.data_ptr(), 0xFF75]]


@pytest.mark.parametrize(
    ("fault", "blocks", "cause"),
    [
        ("unloadable", 1, "Kernel load failed for {}"),
        ("no tiling", 1, "{} kernel tiling func not found"),
        ("no launch", 1, "{} kernel launch func not found"),
        ("", 41, "{} kernel tiling failed: its blocks wait for each other"),
    ],
)
def test_each_failure_to_initialise_has_the_documented_words(fault, blocks, cause, monkeypatch, capfd):
    monkeypatch.setenv("DOUBLE_BUILDS", fault)
    name = f"autofused_{fault.replace(' ', '_')}"
    with pytest.raises(LoadError, match=f"NPU kernel .*/{name} init failed"):
        build(STATIC.format(name=name, blocks=blocks))
    assert cause.format(name) in capfd.readouterr().err


@pytest.mark.parametrize(
    ("fault", "n", "parts", "cause", "reason"),
    [
        ("", 8, 0, "tiling failed", "divides by zero"),
        ("", 8, 70000, "tiling failed", "block_dim is not from 0 to 65535"),
        ("", -8, 1, "tiling failed", "the size of a workspace is negative"),
        ("stream", 8, 1, "get stream failed", "the device has no context"),
        ("", 1 << 45, 1, "malloc workspace failed", "memory"),
        ("launch", 8, 1, "launch failed", "error code is 107000"),
        ("core", 8, 1, "launch failed", "AIC Error in kernel `shift`, npu:0, vector core 5"),
    ],
)
def test_each_failure_to_execute_has_the_documented_words(fault, n, parts, cause, reason, shift, x, monkeypatch, capfd):
    before = torch.npu.memory_allocated()
    with monkeypatch.context() as patch:
        patch.setenv("DOUBLE_FAILS", fault)
        with pytest.raises(RuntimeError, match=rf"NPU kernel .*/shift execution failed\(-1\).*{reason}"):
            shift(x, x, n, parts, 0.5)
    assert f"shift kernel {cause}" in capfd.readouterr().err
    assert torch_npu.launches() == []
    assert torch.npu.memory_allocated() == before
    shift(x, x, 8, 1, 0.5)
    assert len(torch_npu.launches()) == 1


@pytest.mark.parametrize("fault", ["launch", "core"])
def test_a_queued_launch_that_fails_names_its_kernel(fault, shift, x, monkeypatch, capfd):
    monkeypatch.delenv("ASCEND_LAUNCH_BLOCKING")
    monkeypatch.setenv("DOUBLE_FAILS", fault)
    shift(x, x, 8, 1, 0.5)
    with pytest.raises(AICError if fault == "core" else RuntimeError):
        device.synchronize()
    assert "shift kernel launch failed" in capfd.readouterr().err


def test_a_device_exception_is_dumped(shift, monkeypatch, tmp_path):
    monkeypatch.delenv("ASCEND_LAUNCH_BLOCKING")
    monkeypatch.setenv("ASCEND_WORK_PATH", str(tmp_path))
    monkeypatch.setenv("DOUBLE_FAILS", "core")
    x = torch.arange(8.0, device="npu:1")
    with pytest.raises(AICError, match="npu:1, vector core 5: CANN reports the error 507035"):
        shift(x, torch.empty_like(x), 8, 2, 0.5)
    dump = dumps.read(tmp_path / "extra-info/data-dump/1")
    assert (dump.options.target, dump.fault.pc, dump.block_dim) == ("ascend", 0x48, 2)
    assert dump.arguments()[0].tolist() == x.tolist()


def test_only_a_hand_written_kernel_takes_fractals(shift, x, monkeypatch):
    monkeypatch.setattr(torch_npu, "private_formats", {x.data_ptr()})
    with pytest.raises(LaunchError, match="cannot read `x`, which is in a private format"):
        build(SHIFT.format(name="shift"), extras={"generated": "1"})(x, x, 8, 1, 0.5)
    shift(x, x, 8, 1, 0.5)
    device.synchronize()
    assert len(torch_npu.launches()) == 1


def test_arguments_that_a_chip_cannot_take_are_refused(shift, x):
    refusals = {
        "needs a tensor on the npu for `y`, not a tensor on cpu": (x, x.cpu(), 8, 1, 0.5),
        "on several devices: `x` on npu:0 and `y` on npu:1": (x, x.to("npu:1"), 8, 1, 0.5),
        "needs i32 for `parts`": (x, x, 8, 1 << 31, 0.5),
        "takes 5 arguments, not 2": (x, x),
    }
    for message, args in refusals.items():
        with pytest.raises(LaunchError, match=message):
            shift(*args)
    assert torch_npu.launches() == []


def test_a_kernel_for_another_chip_or_for_the_simulator_is_not_launched(x):
    with pytest.raises(TargetError, match="built for the Ascend910B1, but this machine has the Ascend910B3"):
        build(STATIC.format(name="larger", blocks=1), chip=find_chip("910B"))
    with pytest.raises(LaunchError, match="cannot reach a chip's memory"):
        build(STATIC.format(name="simulated", blocks=1), target="sim")(x)


def test_an_error_of_bisheng_is_at_the_users_line(monkeypatch):
    monkeypatch.setenv("DOUBLE_BUILDS", "error")
    with pytest.raises(CompileError, match="static assertion failed") as caught:
        build(SHIFT.format(name="refused"))
    assert str(caught.value.diagnostic.location) == "kernel.txt:12"


def test_torch_compile_launches_on_the_chip_in_place_of_torch_npus_backend(x, monkeypatch, capfd):
    import inductor_npu_ext  # noqa: F401

    monkeypatch.setenv("NPU_LOG_LEVEL", "debug")
    result = torch.compile(lambda x: (x + 1) * 2)(x)
    [[entry, _, _, _, output]] = torch_npu.launches()
    assert re.fullmatch(r"autofused_add_mul_\w+_kernel", entry)
    assert output == result.data_ptr()
    assert f"[WRAPPER] asc_output0: {output:#x}" in capfd.readouterr().err
    assert torch_npu.utils._dynamo.is_disabled
