"""A training script for torchrun. It checks the collectives, then that DDP follows one process on the CPU."""

import copy
import os

import torch
import torch.distributed as dist
import torch_npu  # noqa: F401

import inductor_npu_ext  # noqa: F401

rank = int(os.environ["LOCAL_RANK"])
torch.npu.set_device(rank)
dist.init_process_group("hccl" if rank else None)  # It is the default too.

mine = torch.full((4,), rank + 1.0).npu()
parts, whole, half, theirs = [mine * 0, mine * 0], torch.zeros(8).npu(), torch.zeros(2).npu(), mine * 0
dist.all_gather(parts, mine)
dist.all_gather_single(whole, mine)
dist.reduce_scatter_single(half, mine)
[work.wait() for work in (dist.irecv(theirs, 1 - rank), dist.isend(mine, 1 - rank))]
[total] = dist.all_reduce(mine, async_op=True).get_future().wait()
names = [None, None]
dist.all_gather_object(names, f"rank {rank}")
dist.barrier()
assert torch.cat(parts).tolist() == whole.tolist() == [1] * 4 + [2] * 4 and names == ["rank 0", "rank 1"]
assert (half.tolist(), theirs.tolist(), total.tolist(), total.device) == ([3] * 2, [2 - rank] * 4, [3] * 4, mine.device)


class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second = torch.nn.Linear(16, 32), torch.nn.Linear(32, 1)

    def forward(self, x):
        return self.second(self.first(x).tanh())


torch.manual_seed(0)
reference = Model()
model = torch.nn.parallel.DistributedDataParallel(copy.deepcopy(reference).npu(), device_ids=[rank])
compiled = torch.compile(model)
optimizer = torch.optim.SGD([*reference.parameters(), *model.parameters()], lr=0.1, foreach=False)
for batch in torch.randn(5, 2, 8, 16):
    optimizer.zero_grad()
    reference(batch).square().mean().backward()
    compiled(batch[rank].npu()).square().mean().backward()
    optimizer.step()
torch.testing.assert_close([weight.cpu() for weight in model.parameters()], list(reference.parameters()))
dist.destroy_process_group()
print(f"rank {rank} trained", flush=True)
