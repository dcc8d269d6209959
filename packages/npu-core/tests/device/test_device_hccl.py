"""The backend `hccl`, with three ranks that are threads."""

from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pytest
import torch
import torch.distributed as dist
from torch.distributed import ReduceOp

RANKS = range(3)
PATIENCE = timedelta(seconds=120)
pytestmark = pytest.mark.filterwarnings("ignore:.*is deprecated:FutureWarning")


@pytest.fixture
def on_ranks(monkeypatch):
    """Runs `work(rank, group)` on each rank's own device, and gives what it returns or raises."""
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")

    def run(work):
        store, groups = dist.HashStore(), []

        def as_rank(rank):
            torch.npu.set_device(rank)
            groups.append(group := dist.ProcessGroup(store, rank, len(RANKS)))
            backend = dist.ProcessGroupGloo(store, rank, len(RANKS), PATIENCE)
            group._register_backend(torch.device("npu"), dist.ProcessGroup.BackendType.CUSTOM, backend)
            try:
                return work(rank, group)
            except RuntimeError as error:
                return str(error)

        with ThreadPoolExecutor(len(RANKS)) as threads:
            return list(threads.map(as_rank, RANKS))

    return run


@pytest.fixture
def one_rank():
    dist.init_process_group("hccl", store=dist.HashStore(), rank=0, world_size=1)
    yield
    dist.destroy_process_group()


def full(size, value, dtype=torch.float32):
    return torch.full((size,), value).to(dtype).npu()


@pytest.mark.parametrize(
    ("op", "dtype", "expected"),
    [
        (ReduceOp.SUM, torch.int16, [3, 9]),
        (ReduceOp.SUM, torch.bool, [1, 1]),
        (ReduceOp.AVG, torch.bfloat16, [1, 3]),
        (ReduceOp.AVG, torch.int32, [1, 3]),
        (ReduceOp.PRODUCT, torch.int64, [0, 24]),
        (ReduceOp.MIN, torch.uint8, [0, 2]),
        (ReduceOp.MAX, torch.float16, [2, 4]),
    ],
)
def test_all_ranks_get_a_reduction_and_with_a_root_the_others_keep_their_values(on_ranks, op, dtype, expected):
    own = [torch.tensor([rank, rank + 2]).to(dtype) for rank in RANKS]

    def work(rank, group):
        everywhere, rooted = own[rank].npu(), own[rank].npu()
        dist.all_reduce(everywhere, op, group, async_op=True).wait(PATIENCE)
        dist.reduce(rooted, op=op, group=group, group_dst=1)
        return everywhere.tolist(), rooted.tolist()

    assert on_ranks(work) == [(expected, expected if rank == 1 else own[rank].tolist()) for rank in RANKS]


@pytest.mark.parametrize("dtype", [torch.int16, torch.float8_e4m3fn])
def test_tensors_of_any_size_and_dtype_are_moved(on_ranks, dtype):
    def work(rank, group):
        gathered, swapped = ([full(size, 9, dtype) for size in RANKS] for _ in range(2))
        dist.all_gather(gathered, full(rank, rank, dtype), group)
        dist.all_to_all(swapped, [full(rank, rank + peer, dtype) for peer in RANKS], group)
        dist.all_to_all_single(rows := full(3, 9, dtype), full(3 * rank, rank, dtype), [*RANKS], [rank] * 3, group)
        dist.all_gather_into_tensor(whole := full(3, 9, dtype), full(1, rank, dtype), group)
        dist.broadcast(shared := full(2, rank, dtype), group=group, group_src=2)
        parts = [full(1, peer + 4, dtype) for peer in RANKS] if rank == 0 else None
        dist.scatter(part := full(1, 9, dtype), parts, group=group, group_src=0)
        dist.gather(full(1, rank, dtype), parts, group=group, group_dst=0)
        results = gathered, swapped, [rows], [whole], [shared], [part], parts or []
        return [[value for x in tensors for value in x.cpu().float().tolist()] for tensors in results]

    for rank, found in enumerate(on_ranks(work)):
        swapped, gathered = [rank + 1, rank + 2, rank + 2], [] if rank else [0, 1, 2]
        assert found == [[1, 2, 2], swapped, [1, 2, 2], [0, 1, 2], [2, 2], [rank + 4], gathered]


def test_each_rank_gets_its_part_of_a_sum(on_ranks):
    def work(rank, group):
        dist.reduce_scatter(unequal := full(rank, 9), [full(size, rank + size) for size in RANKS], group=group)
        dist.reduce_scatter_tensor(equal := full(2, 9), torch.arange(6.0).npu() * rank, group=group)
        return unequal.tolist(), equal.tolist()

    assert on_ranks(work) == [([], [0, 3]), ([6], [6, 9]), ([9, 9], [12, 15])]


def test_sends_arrive_in_their_order_whatever_their_tags_and_though_nothing_waits_for_them(on_ranks):
    def work(rank, group):
        for tag in (1, 2):
            dist.isend(full(1, 10 * rank + tag), group=group, group_dst=(rank + 1) % 3, tag=tag)
        first, second = full(1, 0), full(1, 0)
        for tensor, tag in ((first, 2), (second, 1)):
            dist.irecv(tensor, group=group, group_src=(rank - 1) % 3, tag=tag).wait()
        return first.item(), second.item()

    assert on_ranks(work) == [(21, 22), (1, 2), (11, 12)]


@pytest.mark.parametrize(
    ("work", "message"),
    [
        (lambda rank, group: dist.all_reduce(full(rank + 1, 1), group=group), "calls all_reduce of 1 elements"),
        (lambda rank, group: dist.broadcast(full(1, 1), group=group, group_src=rank), "bytes from rank 0"),
        (lambda rank, group: dist.all_gather([full(rank, 1)] * 3, full(rank, 1), group), "sizes of all_gather"),
        (lambda rank, group: dist.all_reduce(torch.ones(1, device="npu:0"), group=group), "same physical device"),
    ],
)
def test_ranks_that_disagree_or_share_a_device_all_get_an_error(on_ranks, work, message):
    assert [message in found for found in on_ranks(work)] == [True] * 3


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: dist.all_reduce(x[:, ::2]), "must be contiguous"),
        (lambda x: dist.broadcast(x.t(), 0), "must be contiguous"),
        (lambda x: dist.all_gather([x[:, 0]], full(4, 1)), "must be contiguous"),
        (lambda x: dist.all_reduce(x.cpu()), "No backend type associated with device type cpu"),
        (lambda x: dist.all_reduce(x, group=dist.new_group(backend="gloo")), "with device type npu"),
        (lambda x: dist.all_reduce(x.int(), ReduceOp.BOR), "Cannot use ReduceOp.BOR"),
        (lambda x: dist.all_reduce(x.cpu().double().npu()), "Unsupported data type torch.float64"),
        (lambda x: dist.all_reduce(x.int(), ReduceOp.AVG), "AVG of torch.int32"),
        (lambda x: dist.reduce_scatter_tensor(x.byte(), x.byte()), "Unsupported data type torch.uint8"),
        (lambda x: dist.all_gather_into_tensor(x, x[0]), "has 16 elements, but must have 4"),
        (lambda x: dist.all_gather([x, x], x), "has 2, but the group has 1"),
        (lambda x: dist.irecv(x), "recv without a source"),
    ],
)
def test_what_torch_npu_refuses_raises(one_rank, monkeypatch, call, message):
    monkeypatch.setenv("NPU_SOC", "Ascend910B1")
    with pytest.raises(RuntimeError, match=message):
        call(torch.ones(4, 4).npu())


def test_a_script_may_probe_for_hccl_and_give_it_options(one_rank, torch_npu):
    options = torch_npu._C._distributed_c10d.ProcessGroupHCCL.Options()
    options.hccl_config = {"hccl_buffer_size": 200}
    names = [None]
    dist.all_gather_object(names, "only", dist.new_group(backend="hccl", pg_options=options))
    dist.barrier(dist.new_group(backend="gloo"))
    assert dist.is_hccl_available() and names == ["only"]
