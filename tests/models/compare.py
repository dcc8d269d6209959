"""Compares each family with the CPU: its logits and gradients eagerly, and then its logits under torch.compile.

Run it with `npu run`. The arguments are the families to compile, by default all.
"""

import copy
import sys
import traceback

import torch
import torch_npu  # noqa: F401
import transformers
from families import FAMILIES, build

import npu_inductor


def logits_and_gradients(model, inputs):
    logits = model(**inputs)[0]
    logits.square().mean().backward()
    gradients = {name: weight.grad.cpu() for name, weight in model.named_parameters() if weight.grad is not None}
    return logits.detach().cpu(), gradients


def compare(family, compiles):
    reference, inputs = build(family)
    model, on_npu = copy.deepcopy(reference).npu(), {name: tensor.npu() for name, tensor in inputs.items()}
    expected = logits_and_gradients(reference, inputs)
    torch.testing.assert_close(logits_and_gradients(model, on_npu), expected)
    if not compiles:
        return "eager"
    torch.compiler.reset()
    with torch.no_grad(), npu_inductor.recording() as statistics:
        logits = torch.compile(model, fullgraph=True)(**on_npu)[0]
    torch.testing.assert_close(logits.cpu(), expected[0])
    assert statistics.kernels
    return f"eager and compiled, with the fallbacks {sorted({operator.name for operator in statistics.fallbacks})}"


if __name__ == "__main__":
    assert transformers.is_torch_npu_available()
    failed = []
    for family in FAMILIES:
        try:
            print(f"{family} matches: {compare(family, family in (sys.argv[1:] or FAMILIES))}", flush=True)
        except Exception:
            traceback.print_exc()
            failed.append(family)
    sys.exit(f"These differ or fail: {', '.join(failed)}" if failed else None)
