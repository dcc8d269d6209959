"""Counts the floating-point operations of matrix products."""

from __future__ import annotations

from npu_core.device.watching import Kernel, Watcher


class FlopsCounter(Watcher):
    def __init__(self) -> None:
        super().__init__()
        self._recorded = self._traversed = 0
        self._is_paused = False

    def stop(self) -> None:
        """It also sets the counts back to zero."""
        super().stop()
        self._recorded = self._traversed = 0

    def pause(self) -> None:
        """What follows, such as a recomputation, is left out of the first count."""
        self._is_paused = True

    def resume(self) -> None:
        self._is_paused = False

    def get_flops(self) -> list[int]:
        """The count without the pauses, and the count with them."""
        return [self._recorded, self._traversed]

    def on_kernel(self, kernel: Kernel) -> None:
        self._traversed += kernel.flops
        if not self._is_paused:
            self._recorded += kernel.flops
