import copy

import torch
from torch.nn import functional
from train import Block, train


def test_the_block_matches_float64_on_the_cpu():
    torch.manual_seed(0)
    block, x = Block(32), torch.randn(4, 32)
    reference = copy.deepcopy(block).double()
    gate, value = reference.up(functional.rms_norm(x.double(), [32], reference.gamma, 1e-6)).chunk(2, -1)
    expected = x + reference.down(functional.silu(gate) * value)
    torch.testing.assert_close(block.npu()(x.npu()).cpu(), expected.float())


def test_the_loss_falls():
    losses = train(steps=20)
    assert losses[-1] < losses[0] / 2
