"""Trains Llama with each form of FSDP, and compares the losses with those of one process. Run it with torchrun."""

import os

import torch
import torch.distributed as dist
import torch_npu  # noqa: F401
from families import build
from torch.distributed.fsdp import FullyShardedDataParallel, fully_shard
from torch.distributed.fsdp.wrap import ModuleWrapPolicy


def wrapped(model):
    policy = ModuleWrapPolicy({type(model.model.layers[0])})
    return FullyShardedDataParallel(model, auto_wrap_policy=policy, device_id=torch.npu.current_device())


def sharded_in_place(model):
    for layer in model.model.layers:
        fully_shard(layer)
    return fully_shard(model)


def train(model, tokens):
    # SGD, because Adam would hide gradients that are summed over the ranks and not averaged.
    optimizer, losses = torch.optim.SGD(model.train().parameters(), lr=0.2, momentum=0.5), []
    for _ in range(5):
        loss = model(input_ids=tokens, labels=tokens).loss
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        losses.append(loss.detach())
    return torch.stack(losses)


def elements_held(model):
    return sum(getattr(weight, "to_local", weight.detach)().numel() for weight in model.parameters())


def compare_sync_batch_norm(rank, ranks):
    """It gathers into a tensor of one row, which HCCL allows and gloo does not."""
    x = torch.randn(4 * ranks, 3, generator=torch.Generator().manual_seed(0))
    found = torch.nn.SyncBatchNorm(3).npu()(x.chunk(ranks)[rank].npu())
    torch.testing.assert_close(found.cpu(), torch.nn.BatchNorm1d(3)(x).chunk(ranks)[rank])


if __name__ == "__main__":
    torch.npu.set_device(int(os.environ["LOCAL_RANK"]))
    dist.init_process_group("hccl")
    rank, ranks = dist.get_rank(), dist.get_world_size()
    compare_sync_batch_norm(rank, ranks)
    whole, inputs = build("llama")
    expected = train(whole, inputs["input_ids"])
    assert expected[-1] < 0.9 * expected[0]
    for shard in (wrapped, sharded_in_place):
        model = shard(build("llama")[0].npu())
        losses = train(model, inputs["input_ids"].chunk(ranks)[rank].npu())
        dist.all_reduce(losses, dist.ReduceOp.AVG)
        torch.testing.assert_close(losses.cpu(), expected)
        assert elements_held(model) == elements_held(whole) // ranks
        print(f"rank {rank} on {losses.device} matches: {shard.__name__}\n", end="", flush=True)
    dist.destroy_process_group()
