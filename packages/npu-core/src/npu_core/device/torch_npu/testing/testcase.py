"""torch_npu's `TestCase`, whose comparisons take tensors and have tolerances."""

from __future__ import annotations

import math
import os
import random
import unittest
from collections import OrderedDict
from collections.abc import Iterable, Sequence
from numbers import Number
from typing import Any, ClassVar

import expecttest
import numpy as np
import torch
from torch import Tensor

from npu_core.device.missing import missing_names
from npu_core.device.torch_npu.testing.common_utils import is_iterable, set_npu_device

_COMPARABLE = ("bool", "int8", "uint8", "int16", "uint16", "int32", "int64", "float16", "float32", "float64")


def run_tests() -> None:
    unittest.main()


class TestCase(expecttest.TestCase):
    precision = 1e-5
    exact_dtype = False
    maxDiff = None
    npu_device: ClassVar[str]

    @classmethod
    def setUpClass(cls) -> None:
        cls.npu_device = set_npu_device()

    def setUp(self) -> None:
        seed = int(os.environ.get("SEED", 666))
        random.seed(seed)
        torch.manual_seed(seed)

    def assertRtolEqual(
        self,
        x: Any,
        y: Any,
        prec: float = 1e-4,
        prec16: float = 1e-3,
        auto_trans_dtype: bool = False,
        message: str | None = None,
    ) -> None:
        """Shapes, dtypes and NaNs must agree, and the values must agree absolutely or relatively.

        The tolerance is `prec16` for 16-bit floats. It is also the fraction of the elements that may miss it,
        except in bfloat16. Of two sequences, only as many items are compared as the shorter has.
        """
        if isinstance(x, Sequence) and isinstance(y, Sequence):
            for pair in zip(x, y, strict=False):
                self.assertRtolEqual(*pair, prec, prec16, auto_trans_dtype, message)
            return
        x, y = _as_tensor_like(x, y), _as_tensor_like(y, x)
        if auto_trans_dtype and isinstance(x, Tensor) and isinstance(y, Tensor):
            x = x.to(y.dtype)
        self._fail_with(_relative_mismatch(x, y, prec, prec16), message)

    def assertEqual(
        self,
        x: Any,
        y: Any,
        prec: float | str | None = None,
        message: str | None = "",
        allow_inf: bool | None = False,
        exact_dtype: bool | None = None,
    ) -> None:
        """Numbers and tensors, also in containers, may differ by `prec`. Infinities fail without `allow_inf`."""
        tolerance, message = self._tolerance_and_message(prec, message)
        exact_dtype = self.exact_dtype if exact_dtype is None else exact_dtype
        if isinstance(x, Number | np.bool_) or isinstance(y, Number | np.bool_):
            x, y = (value.item() if isinstance(value, Tensor | np.bool_) else value for value in (x, y))
            if math.inf in (abs(x), abs(y)):
                self.assertTrue(allow_inf and x == y, message or f"{x} and {y} are not both finite")
            else:
                self.assertLessEqual(abs(x - y), tolerance, message)
        elif isinstance(x, Tensor) and isinstance(y, Tensor):
            super().assertEqual((x.shape, x.layout), (y.shape, y.layout), message)
            if exact_dtype:
                super().assertEqual(x.dtype, y.dtype, message)
            self._fail_with(_absolute_mismatch(x, y, tolerance, bool(allow_inf)), message)
        elif isinstance(x, dict) and isinstance(y, dict):
            keys = list if isinstance(x, OrderedDict) and isinstance(y, OrderedDict) else set
            super().assertEqual(keys(x), keys(y), message)
            self.assertEqual([x[key] for key in x], [y[key] for key in x], tolerance, message, allow_inf, exact_dtype)
        elif is_iterable(x) and is_iterable(y) and not all(isinstance(side, str | bytes | set) for side in (x, y)):
            super().assertEqual(len(x), len(y), message)
            for pair in zip(x, y, strict=True):
                self.assertEqual(*pair, tolerance, message, allow_inf, exact_dtype)
        else:
            super().assertEqual(x, y, message)

    def assertAlmostEqual(  # type: ignore[override]
        self,
        x: Any,
        y: Any,
        places: int | None = None,
        msg: str | None = None,
        delta: float | None = None,
        allow_inf: bool | None = None,
    ) -> None:
        self.assertEqual(x, y, 10**-places if places else delta, msg, allow_inf)

    def assertNotEqual(self, x: Any, y: Any, prec: float | str | None = None, message: str | None = "") -> None:
        """Two tensors must differ by at least `prec` somewhere, or in where they are NaN."""
        tolerance, message = self._tolerance_and_message(prec, message)
        if not (isinstance(x, Tensor) and isinstance(y, Tensor)):
            super().assertNotEqual(x, y, message)
            return
        self.assertGreater(x.numel(), 0, message)
        x, y = _widened(x), _widened(y.to(x.dtype))
        if torch.equal(x.isnan(), y.isnan()):
            self.assertGreaterEqual((x - y).abs().masked_fill(x.isnan(), 0).max().item(), tolerance, message)

    def assertTensorsSlowEqual(self, x: Tensor, y: Tensor, prec: float | None = None, message: str = "") -> None:
        self.assertEqual(x, y, prec, message, exact_dtype=True)

    def assertObjectIn(self, obj: object, iterable: Iterable[object]) -> None:
        self.assertTrue(any(item is obj for item in iterable), f"{obj!r} is none of the items")

    def _tolerance_and_message(self, prec: float | str | None, message: str | None) -> tuple[float, str | None]:
        """unittest's own callers pass the message third."""
        if isinstance(prec, str):
            return self.precision, prec
        return self.precision if prec is None else prec, message

    def _fail_with(self, mismatch: str | None, message: str | None) -> None:
        if mismatch:
            self.fail(f"{mismatch} : {message}" if message else mismatch)


def _as_tensor_like(value: Any, other: Any) -> Any:
    return other.new_tensor(value) if isinstance(value, Sequence) and isinstance(other, Tensor) else value


def _relative_mismatch(x: Any, y: Any, tolerance: float, tolerance16: float) -> str | None:
    x, y = (side.detach().cpu() if isinstance(side, Tensor) else np.asarray(side) for side in (x, y))
    if tuple(x.shape) != tuple(y.shape):
        return f"shape error: {tuple(x.shape)} and {tuple(y.shape)}"
    dtype, other_dtype = (str(side.dtype).removeprefix("torch.") for side in (x, y))
    if dtype != other_dtype:
        return f"dtype error: {dtype} and {other_dtype}"
    if dtype == "bfloat16" and isinstance(x, Tensor):
        misses = int((~torch.isclose(x, y, tolerance16, tolerance16)).sum())
        return f"result error: {misses} of {x.numel()} elements are not within {tolerance16}" if misses else None
    if dtype not in _COMPARABLE:
        return f"assertRtolEqual cannot compare {dtype}"
    x, y = (np.atleast_1d(side.numpy() if isinstance(side, Tensor) else side) for side in (x, y))
    if dtype == "bool":
        return None if np.array_equal(x, y) else f"result error: {np.sum(x != y)} of {x.size} elements differ"
    if not np.array_equal(np.isnan(x), np.isnan(y)):
        return "result error: the NaNs are in different places"
    tolerance, tiny = (tolerance16, 6e-8) if dtype == "float16" else (tolerance, 1e-9)
    # The vendor computes these in the arrays' own dtype, and that decides the verdict near the tolerance.
    with np.errstate(all="ignore"):
        absolute = abs(y - x)
        absolute[np.isnan(x)] = 0
        relative = absolute / (np.maximum(abs(x), abs(y)) + tiny)
    misses = min(x.size - int(np.count_nonzero(error <= tolerance)) for error in (absolute, relative))
    if misses > x.size * tolerance:
        return f"result error: {misses} of {x.size} elements are not within {tolerance}, by up to {absolute.max()}"
    return None


def _absolute_mismatch(x: Tensor, y: Tensor, tolerance: float, allow_inf: bool) -> str | None:
    # The second tensor is rounded to the first one's dtype, unless that is a 16-bit float on the CPU.
    dtype = torch.float32 if x.is_cpu and x.dtype in (torch.float16, torch.bfloat16) else x.dtype
    x, y = _widened(x), _widened(y.detach().cpu().to(dtype))
    agree = ((x - y).abs() <= tolerance) | (x.isnan() & y.isnan())
    if allow_inf:
        agree |= x.isinf() & y.isinf()
    misses = int((~agree).sum())
    return f"{misses} of {x.numel()} elements are not within {tolerance}" if misses else None


def _widened(tensor: Tensor) -> Tensor:
    """On the CPU, in a dtype in which a difference does not wrap around."""
    wide = torch.complex128 if tensor.is_complex() else torch.float64 if tensor.is_floating_point() else torch.int64
    return tensor.detach().cpu().to_dense().to(wide)


__getattr__ = missing_names("torch_npu.testing.testcase")
