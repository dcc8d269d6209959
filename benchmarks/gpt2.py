"""GPT-2 small, forward, with random weights, beside stock Inductor on the CPU."""

import argparse
import copy

import torch
import transformers
from timing import finished, medians

import inductor_npu_ext  # noqa: F401


@torch.no_grad()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--batch", type=int, default=1)
    parser.add_argument("--length", type=int, default=512)
    parser.add_argument("--repeats", type=int, default=9)
    options = parser.parse_args()
    torch.manual_seed(0)
    model = transformers.GPT2LMHeadModel(transformers.GPT2Config(use_cache=False)).eval()
    ours, theirs = torch.compile(copy.deepcopy(model).npu()), torch.compile(model)
    tokens = torch.randint(model.config.vocab_size, (options.batch, options.length))
    torch.testing.assert_close(ours(tokens.npu()).logits.cpu(), theirs(tokens).logits, rtol=1e-4, atol=1e-4)
    npu, cpu = medians([finished(ours, tokens.npu()), lambda: theirs(tokens)], options.repeats)
    times = f"{npu * 1e3:.0f} ms, and {cpu * 1e3:.0f} ms in stock Inductor"
    print(f"{options.batch} x {options.length} tokens in float32: {times}: {cpu / npu:.2f} times its speed")


if __name__ == "__main__":
    main()
