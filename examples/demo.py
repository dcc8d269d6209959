"""Runs add_sum.py unchanged and reports what happened. Start it with `npu run examples/demo.py`."""

import runpy
import sys
from pathlib import Path

import torch

from npu_core import cache

torch.manual_seed(0)
script = runpy.run_path(str(Path(__file__).with_name("add_sum.py")), run_name="__main__")
compiled = script["out"].cpu()
eager = torch.add(script["x"].cpu(), script["y"].cpu()).sum()
error = (compiled - eager).abs().item()
kernels = [use for use in cache.usage() if use.entry.is_kernel]

print(f"Result:              {compiled.item():.4f} (eager on the CPU: {eager.item():.4f})")
print(f"Error against eager: {error:.3g} ({error / eager.abs().item():.3g} relative)")
for use in kernels:
    print(f"Kernel:              {use.entry.name}")
    print(f"Cached in:           {use.path}")
built = sum(use.builds > 0 for use in kernels)
print(f"Kernels compiled:    {built} ({len(kernels) - built} reused from the cache)")

if not kernels:
    sys.exit("The script ran without a fused kernel.")
torch.testing.assert_close(compiled, eager, rtol=1e-5, atol=1e-3)
