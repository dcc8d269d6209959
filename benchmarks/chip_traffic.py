"""What the workloads' kernels would ask of a chip, from the profiler's exact counts."""

import torch
from profiles import profiled
from torch.utils._pytree import tree_leaves
from workloads import WORKLOADS

from npu_core.chips import current_chip


def main() -> None:
    chip = current_chip()
    print(f"{chip.name}, float32")
    print(f"{'workload':18} {'x least':>7} {'cores':>6} {'balance':>7} {'long bursts':>11}  modelled")
    for name, (function, shapes) in WORKLOADS.items():
        inputs = [torch.randn(shape).npu() for shape in shapes]
        results, found = profiled(function, *inputs)
        moved, least = sum(one.gm_bytes for one in found), sum(t.nbytes for t in tree_leaves((inputs, results)))
        long = sum(burst.gm_bytes for one in found for burst in one.bursts if burst.size >= 512)
        cores = f"{min(len(one.cores) for one in found)}/{chip.vector_cores}"
        modelled = ", ".join(
            f"{one.microseconds(one.modelled_cycles):.0f} us ({one.modelled_bottleneck})" for one in found
        )
        balance = min(one.balance for one in found)
        print(f"{name:18} {moved / least:7.3f} {cores:>6} {balance:7.0%} {long / moved:11.0%}  {modelled}", flush=True)


if __name__ == "__main__":
    main()
