"""Random inputs, and decorators that skip a test on other chips."""

from __future__ import annotations

import contextlib
import functools
import itertools
import os
import unittest
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from npu_core.device import torch_npu
from npu_core.device.missing import missing_names
from npu_core.device.npu import devices

Test = Callable[..., Any]

_KEEP_FORMAT = -1


def get_npu_device() -> str:
    return f"npu:{os.environ.get('SET_NPU_DEVICE', 0)}"


def set_npu_device() -> str:
    devices.set_device(device := get_npu_device())
    return device


def create_common_tensor(
    item: Sequence[Any], minValue: float, maxValue: float, device: str | None = None
) -> tuple[Tensor, Tensor]:
    """Uniform random values on the CPU and on the npu. `item` holds a NumPy dtype, a storage format and a shape."""
    dtype, storage_format, shape = item[:3]
    return _on_both(np.random.uniform(minValue, maxValue, shape).astype(dtype), storage_format, device)


def create_dtype_tensor(
    shape: Sequence[int],
    dtype: torch.dtype,
    npu_format: int = _KEEP_FORMAT,
    min_value: int = -5,
    max_value: int = 5,
    no_zero: bool = False,
    device: str | None = None,
) -> tuple[Tensor, Tensor]:
    """As in torch_npu, every dtype but bool, float16 and float32 gives int32, and only floats get the format."""
    floats = {torch.float16: np.float16, torch.float32: np.float32}
    values: np.ndarray[Any, Any]
    if dtype in floats:
        values = np.random.uniform(min_value, max_value, shape).astype(floats[dtype])
    elif dtype == torch.bool:
        values = np.random.randint(2, size=shape).astype(bool)
    else:
        values = np.random.randint(min_value, max_value + 1, shape).astype(np.int32)
    if no_zero:
        values[values == 0] = 1
    return _on_both(values, npu_format if dtype in floats else _KEEP_FORMAT, device)


def _on_both(values: np.ndarray[Any, Any], storage_format: int, device: str | None) -> tuple[Tensor, Tensor]:
    on_host = torch.from_numpy(values)
    on_device = on_host.to(device or get_npu_device())
    if storage_format != _KEEP_FORMAT:
        on_device = torch_npu.npu_format_cast(on_device, storage_format)
    return on_host, on_device


@contextlib.contextmanager
def freeze_rng_state() -> Iterator[None]:
    with torch.random.fork_rng(devices=[], device_type="npu"):
        yield


def iter_indices(tensor: Tensor) -> Iterable[Any]:
    if tensor.ndim > 1:
        return itertools.product(*map(range, tensor.shape))
    return range(len(tensor) if tensor.ndim else 0)


def is_iterable(obj: Any) -> bool:
    return bool(np.iterable(obj))


def skip_when(find_reason: Callable[[], str | None]) -> Callable[[Test], Test]:
    """Like `unittest.skipIf`, but it decides when the test runs."""

    def decorate(test: Test) -> Test:
        @functools.wraps(test)
        def run(*args: Any, **kwargs: Any) -> Any:
            if reason := find_reason():
                raise unittest.SkipTest(reason)
            return test(*args, **kwargs)

        return run

    return decorate


def SupportedDevices(supported_devices: Collection[str]) -> Callable[[Test], Test]:
    """Skip the test unless the chip's family is listed. The name of a single model matches nothing."""

    def find_reason() -> str | None:
        name = devices.get_device_name(0)
        family = next(filter(name.startswith, ("Ascend910B", "Ascend910_93", "Ascend950")))
        return None if family in supported_devices else f"the test is for {supported_devices}, and the chip is {name}"

    return skip_when(find_reason)


def SkipIfNotGteCANNVersion(base_version: str, module: str = "CANN") -> Callable[[Test], Test]:
    """The simulated operators follow the newest CANN, so this skips nothing."""
    return lambda test: test


def SkipIfNoLapack() -> Callable[[Test], Test]:
    return skip_when(lambda: None if torch._C.has_lapack else "torch is built without LAPACK")


__getattr__ = missing_names("torch_npu.testing.common_utils")
