"""How scripts time a launch."""

from __future__ import annotations

import statistics
import time
from collections.abc import Callable, Sequence

import torch

from npu_core import device

_RUNS = 3


def do_bench(
    fn: Callable[[], object],
    warmup: float = 25,
    rep: float = 100,
    grad_to_none: Sequence[torch.Tensor] | None = None,
    quantiles: Sequence[float] | None = None,
    return_mode: str = "mean",
) -> float | list[float]:
    """The milliseconds that `fn` takes on the simulator. `npu profile` models a chip's."""
    times = []
    for _ in range(1 + _RUNS):
        for tensor in grad_to_none or ():
            tensor.grad = None
        device.synchronize()
        start = time.perf_counter()
        fn()
        device.synchronize()
        times.append((time.perf_counter() - start) * 1000)
    del times[0]
    if quantiles is not None:
        found: list[float] = torch.tensor(times).quantile(torch.tensor(quantiles)).tolist()
        return found if len(found) > 1 else found[0]
    summaries: dict[str, Callable[[list[float]], float]] = {
        "min": min,
        "max": max,
        "mean": statistics.fmean,
        "median": statistics.median,
    }
    return times if return_mode == "all" else summaries[return_mode](times)
