"""How the benchmarks time things."""

import statistics
import time
from collections.abc import Callable, Sequence

import torch

WARM_UP_CALLS = 5


def medians(calls: Sequence[Callable[[], object]], repeats: int) -> list[float]:
    """The median seconds of each call. They take turns, and take turns to go first."""
    seconds: list[list[float]] = [[] for _ in calls]
    for turn in range(-WARM_UP_CALLS, repeats):
        for index in sorted(range(len(calls)), reverse=turn % 2 == 1):
            start = time.perf_counter()
            calls[index]()
            if turn >= 0:
                seconds[index].append(time.perf_counter() - start)
    return [statistics.median(times) for times in seconds]


def finished(function: Callable[..., object], *args: object) -> Callable[[], None]:
    """A call that returns only once its kernels have run."""

    def call() -> None:
        function(*args)
        torch.npu.synchronize()

    return call
