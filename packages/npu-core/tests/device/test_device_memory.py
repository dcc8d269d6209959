import gc
import multiprocessing
import os

import pytest
import torch

from npu_core import settings
from npu_core.device import allocator

MIB = 1 << 20


@pytest.fixture
def unused():
    """A device that holds nothing."""
    gc.collect()
    torch.npu.empty_cache()
    torch.npu.reset_peak_memory_stats(5)
    return "npu:5"


def test_every_allocation_is_aligned():
    for size in (1, 3, 129, 100_001):
        x = torch.ones(size, device="npu")
        made = [x, x + 1, x.nonzero(), x.cpu().npu(), torch.neg(x, out=x.new_empty(0)), *x.sort()]
        assert [tensor.data_ptr() % 512 for tensor in made] == [0] * len(made)


def test_results_of_operators_reuse_freed_blocks_and_are_not_copied(unused):
    x = torch.ones(MIB, device=unused)
    addresses = {x.exp().data_ptr() for _ in range(5)}
    assert len(addresses) == 1
    assert 8 * MIB <= torch.npu.memory_reserved(unused) < 9 * MIB


def test_statistics_follow_the_tensors_of_one_device(unused):
    x = torch.ones(MIB, device=unused)
    y, z = x * 2, x[:1].clone()
    assert torch.npu.memory_allocated(unused) == 8 * MIB + 512
    assert torch.npu.memory_allocated(6) == 0
    del x, y
    assert torch.npu.memory_stats(unused)["allocation.all.current"] == 1
    assert torch.npu.max_memory_allocated(unused) == 8 * MIB + 512
    assert f"{8 * MIB + 512:,}" in torch.npu.memory_summary(unused)
    torch.npu.reset_peak_memory_stats(unused)
    torch.npu.empty_cache()
    assert torch.npu.max_memory_allocated(unused) == torch.npu.memory_reserved(unused) == 512
    free, total = torch.npu.mem_get_info(unused)
    assert total - free == 512 and z.item() == 1


def test_torchs_own_functions_may_be_pointed_at_those_of_the_npu(unused, monkeypatch):
    for name in ("empty_cache", "memory_stats", "reset_peak_memory_stats", "reset_accumulated_memory_stats"):
        monkeypatch.setattr(torch.accelerator, name, getattr(torch.npu, name))
    torch.ones(MIB, device=unused)
    torch.accelerator.empty_cache()
    torch.accelerator.reset_peak_memory_stats(unused)
    torch.accelerator.reset_accumulated_memory_stats(unused)
    assert torch.accelerator.memory_stats(unused)["reserved_bytes.all.peak"] == 0


def test_a_failed_operator_leaks_nothing(unused):
    with pytest.raises(IndexError):
        torch.ones(MIB, device=unused)[torch.tensor([MIB])]
    on_cpu = torch.ones(MIB)
    gc.collect()
    torch.npu.empty_cache()
    assert torch.npu.memory_reserved(unused) == 0 and on_cpu.is_cpu


@pytest.fixture
def small(unused):
    """A device that may hold 16 MiB."""
    torch.npu.set_per_process_memory_fraction(16 * MIB / torch.npu.mem_get_info(unused)[1], unused)
    yield unused
    torch.npu.set_per_process_memory_fraction(1.0, unused)


@pytest.mark.parametrize(("chip", "gib", "for_512_bytes"), [("910B4", 32, 1024), ("950DT_9581", 144, 512)])
def test_the_memory_is_that_of_the_chosen_chip(unused, monkeypatch, chip, gib, for_512_bytes):
    with monkeypatch.context() as changed:
        changed.setenv("NPU_SOC", chip)
        assert torch.npu.mem_get_info(unused) == (gib << 30, torch.npu.get_device_properties(unused).total_memory)
        x = torch.ones(128, device=unused)
        assert torch.npu.memory_allocated(unused) == for_512_bytes
        with pytest.raises(
            torch.OutOfMemoryError, match=rf"allocate {gib}.00 GiB \(NPU 5; {gib}.00 GiB total capacity"
        ):
            torch.empty(gib << 30, dtype=torch.uint8, device=unused)
    assert torch.npu.mem_get_info(unused)[1] == 128 << 30 and x.sum().item() == 128


TOO_LARGE = {
    "factory": lambda x: x.new_zeros(3 * MIB),
    "result": lambda x: torch.cat([x, x]),
    "result of a size that only the values tell": lambda x: x.nonzero(),
    "second result": lambda x: x[:MIB].sort(),
    "out": lambda x: torch.cat([x, x], out=x.new_empty(0)),
    "resize_": lambda x: x.resize_(3 * MIB),
    "copy from the host": lambda x: torch.ones(3 * MIB).to(x.device),
    "generated code": lambda x: allocator(str(x.device), x.dtype)((3 * MIB,), (1,)),
    "result that no host could hold": lambda x: x[:, None] + x,
}


@pytest.mark.parametrize("request_too_much", TOO_LARGE)
def test_passing_the_allowed_memory_is_an_error_to_recover_from(small, request_too_much):
    x = torch.ones(2 * MIB, device=small)
    with pytest.raises(torch.OutOfMemoryError, match=r"NPU out of memory\. Tried to allocate .* 16.00 MiB allowed"):
        TOO_LARGE[request_too_much](x)
    gc.collect()
    assert torch.npu.memory_allocated(small) == 8 * MIB
    assert (x[:MIB] + 1).sum().item() == 2 * MIB


def test_the_temporaries_of_a_stand_in_take_no_memory(small, torch_npu):
    x = torch.ones(2, MIB, dtype=torch.float16, device=small, requires_grad=True)
    y = torch_npu.npu_swiglu(x, 0)  # Its formula makes 16 MiB in float32.
    assert torch.npu.max_memory_allocated(small) == torch.npu.max_memory_reserved(small) == 6 * MIB
    y.backward(y.detach())
    assert torch.npu.max_memory_allocated(small) == torch.npu.memory_allocated(small) == 10 * MIB
    with pytest.raises(torch.OutOfMemoryError):
        torch_npu.npu_swiglu(x.detach().expand(4, 2, MIB), 1)


def test_a_fraction_is_checked_and_may_come_from_the_environment(monkeypatch):
    with pytest.raises(ValueError, match="Allowed range"):
        torch.npu.set_per_process_memory_fraction(1.5)
    monkeypatch.setenv("PYTORCH_NPU_ALLOC_CONF", "expandable_segments:True, per_process_memory_fraction:0.25")
    assert settings.MEMORY_FRACTION.get() == 0.25


def test_a_snapshot_lists_the_blocks_of_a_pool(unused):
    pool, outside = torch.npu.MemPool(), torch.ones(1, device=unused)
    with torch.npu.use_mem_pool(pool):
        address = torch.npu.caching_allocator_alloc(1000, unused)
    [segment] = pool.snapshot()
    assert (segment["address"], segment["total_size"], segment["blocks"][0]["requested_size"]) == (address, 1024, 1000)
    torch.npu.caching_allocator_delete(address)
    assert [each["address"] for each in torch.npu.memory_snapshot() if each["device"] == 5] == [outside.data_ptr()]
    with pytest.raises(RuntimeError, match="invalid device pointer"):
        torch.npu.caching_allocator_delete(address)


UNWRITTEN = {
    "empty": lambda like: torch.empty(100, device=like.device),
    "empty_like": torch.empty_like,
    "empty_strided": lambda like: like.new_empty_strided([50], [2]),
    "storage": lambda like: like.new_empty(0).set_(torch.UntypedStorage(400, device=like.device)),
    "resize_": lambda like: like.new_ones(4).resize_(100)[4:],
    "storage resize_": lambda like: like.new_empty(0).set_(like.new_ones(4).untyped_storage().resize_(400))[4:],
    "moved from the CPU": lambda like: torch.empty(100).to(like.device),
    "CPU empty_like": lambda like: torch.empty_like(like.cpu()),
    "CPU new_empty": lambda like: like.cpu().new_empty(100),
    "pinned": lambda like: torch.empty(100, pin_memory=True),
}


@pytest.mark.parametrize("make", UNWRITTEN)
def test_unwritten_memory_is_poison_and_never_an_earlier_result(make):
    like = torch.ones(100, device="npu")
    earlier = [like * 2, like * 2, like.cpu().pin_memory(), like.cpu()]
    del earlier
    unwritten = UNWRITTEN[make](like)
    assert unwritten.numel() >= 50 and unwritten.isnan().all()


def test_a_forked_child_writes_to_shared_memory_and_not_to_other_tensors():
    shared, private = torch.zeros(2, 4, device="npu"), torch.zeros(4, device="npu")
    row = shared[1]
    assert not shared.is_shared() and shared.share_memory_().is_shared() and row.is_shared()
    if (child := os.fork()) == 0:
        try:
            row.add_(1), private.add_(1)
        finally:
            os._exit(0)
    os.waitpid(child, 0)
    assert shared.tolist() == [[0] * 4, [1] * 4] and not private.any()
    with pytest.raises(RuntimeError, match="not resizable"):
        shared.resize_(1000)


def test_a_lazy_clone_leaves_its_source_on_its_device_and_in_shared_memory():
    source = torch.arange(6.0, device="npu:1").share_memory_()[1::2]
    clone = source._lazy_clone()
    source.add_(1)
    assert (source.tolist(), clone.tolist(), clone.stride()) == ([2, 4, 6], [1, 3, 5], (2,))
    assert source.is_shared() and source[0].device == clone[0].device == torch.device("npu:1")


def test_a_tensor_that_is_sent_to_another_process_raises_and_nothing_waits_for_it():
    x, (sender, _receiver) = torch.ones(2, device="npu"), multiprocessing.Pipe()
    with pytest.raises(RuntimeError, match="cannot be sent to another process"):
        sender.send(x)
    queue = multiprocessing.Queue()
    queue.put(x)
    with pytest.raises(RuntimeError, match="cannot be sent to another process"):
        queue.get(timeout=120)
    queue.close()
    queue.join_thread()
