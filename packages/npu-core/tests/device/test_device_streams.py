import time
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch


def test_the_current_device_belongs_to_a_block_and_a_thread():
    with torch.npu.device("npu:2"), ThreadPoolExecutor(1) as other:
        assert torch.ones(1, device="npu").device.index == torch.ones(1).npu().device.index == 2
        assert other.submit(torch.npu.current_device).result() == 0
        with torch.npu.device(-1), torch.npu.device_of(torch.ones(1)):
            assert torch.npu.current_device() == 2
    assert torch.npu.current_device() == 0


def test_bad_devices_are_refused():
    with pytest.raises(RuntimeError, match="invalid device npu:300"):
        torch.npu.set_device(300)
    with pytest.raises(ValueError, match="Expected a npu device"):
        torch.npu.synchronize("cpu")


@pytest.mark.parametrize("enter", [lambda stream: torch.npu.stream(stream), lambda stream: stream])
def test_a_stream_is_current_inside_its_block(enter, torch_npu):
    side = torch.npu.Stream(1)
    side.wait_stream(torch.npu.current_stream())
    with enter(side):
        assert torch.npu.current_stream() == side == torch.accelerator.current_stream()
        assert torch_npu._C._npu_getCurrentRawStream(1) == side.npu_stream
        torch.ones(1, device="npu").record_stream(side)
    assert torch.npu.current_device() == 0
    assert torch.npu.current_stream(1) == torch.npu.default_stream(1) != side
    assert len({side.npu_stream, torch.npu.default_stream(0).npu_stream, torch.npu.default_stream(1).npu_stream}) == 3


@pytest.mark.parametrize("kind", ["npu", "torch"])
def test_events_measure_milliseconds(kind):
    start, end = ((torch.npu if kind == "npu" else torch).Event(enable_timing=True) for _ in range(2))
    before = time.monotonic()
    start.record()
    time.sleep(0.01)
    torch.npu.current_stream().record_event(end)
    after = time.monotonic()
    torch.npu.Stream().wait_event(end)
    end.synchronize()
    assert end.query() and 10 <= start.elapsed_time(end) <= (after - before) * 1000


def test_timing_needs_recorded_timing_events():
    plain = torch.npu.current_stream().record_event()
    with pytest.raises(ValueError, match="enable_timing"):
        plain.elapsed_time(plain)
    unrecorded = torch.npu.Event(enable_timing=True)
    with pytest.raises(ValueError, match="recorded"):
        unrecorded.elapsed_time(unrecorded)
