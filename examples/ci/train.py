"""A training script as it is written for a chip. It imports nothing of the toolkit."""

import argparse

import torch
import torch_npu


class Block(torch.nn.Module):
    def __init__(self, width):
        super().__init__()
        self.gamma = torch.nn.Parameter(torch.ones(width))
        self.up = torch.nn.Linear(width, 4 * width)
        self.down = torch.nn.Linear(2 * width, width)

    def forward(self, x):
        normalized, _ = torch_npu.npu_rms_norm(x, self.gamma, epsilon=1e-6)
        return x + self.down(torch_npu.npu_swiglu(self.up(normalized)))


def train(steps):
    torch.manual_seed(0)
    model, x = Block(32).npu(), torch.randn(16, 32).npu()
    optimizer, losses = torch.optim.AdamW(model.parameters(), lr=1e-2), []
    for _ in range(steps):
        loss = torch.nn.functional.mse_loss(model(x), x.flip(1))
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        losses.append(loss.item())
    return losses


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("--steps", type=int, default=1000)
    for step, loss in enumerate(train(parser.parse_args().steps), 1):
        print(f"step {step}: loss {loss:.3f}")
