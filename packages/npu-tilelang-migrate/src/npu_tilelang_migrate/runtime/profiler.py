"""Runs a kernel on made-up inputs, to check it against a reference or to time it."""

from __future__ import annotations

import enum
import functools
import time
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import torch

from npu_core.base.logs import log
from npu_core.device import is_simulated
from npu_core.errors import LaunchError
from npu_tilelang_migrate import model as m
from npu_tilelang_migrate.runtime.parameters import KernelParam

if TYPE_CHECKING:
    from npu_tilelang_migrate.runtime.compiled import JITKernel

TensorSupplyType = enum.Enum("TensorSupplyType", "Integer Uniform Normal Randn Zero One Auto")


@functools.cache
def _warn_of_simulated_time() -> None:
    log.warning("do_bench times one run of the simulator on this host. It says nothing of a device's speed.")


def do_bench(fn: Callable[[], Any], *args: Any, quantiles: Sequence[float] | None = None, **options: Any) -> Any:
    """The milliseconds that one call takes, after another that builds what it needs."""
    if is_simulated():
        _warn_of_simulated_time()
    for _ in range(2):
        start = time.perf_counter()
        fn()
        torch.accelerator.synchronize()
    elapsed = (time.perf_counter() - start) * 1e3
    return elapsed if quantiles is None or len(quantiles) == 1 else [elapsed] * len(quantiles)


def torch_assert_close(
    tensor_a: torch.Tensor,
    tensor_b: torch.Tensor,
    rtol: float = 1e-2,
    atol: float = 1e-3,
    max_mismatched_ratio: float = 1e-3,
    verbose: bool = False,
    equal_nan: bool = True,
    check_dtype: bool = True,
    **_: Any,
) -> None:
    """Compare as `torch.testing.assert_close` does, but a share of the elements may differ."""
    if tensor_a.shape != tensor_b.shape or (check_dtype and tensor_a.dtype != tensor_b.dtype):
        raise AssertionError(f"{tensor_a.dtype} {[*tensor_a.shape]} is not {tensor_b.dtype} {[*tensor_b.shape]}")
    a, b = tensor_a.cpu().double(), tensor_b.cpu().double()
    wrong = ~torch.isclose(a, b, rtol, atol, equal_nan)
    if (count := int(wrong.sum())) > (allowed := int(a.numel() * max_mismatched_ratio)):
        raise AssertionError(
            f"{count} of {a.numel()} elements differ, where {allowed} may (rtol={rtol}, atol={atol}). "
            f"The largest difference is {(a - b)[wrong].abs().max():g}"
        )


def get_tensor_supply(
    supply_type: TensorSupplyType = TensorSupplyType.Integer,
) -> Callable[[KernelParam], torch.Tensor]:
    def make(param: KernelParam) -> torch.Tensor:
        shape, dtype, supply = [m.static(size) for size in param.shape], m.DType(param.dtype), supply_type.name
        if None in shape or dtype.bits < 8:
            raise LaunchError(
                f"no {dtype} tensor can be made up for [{', '.join(map(str, param.shape))}]", hint="pass one"
            )
        values = torch.empty([size or 0 for size in shape])
        if supply in ("Zero", "One"):
            values.fill_(supply == "One")
        elif supply == "Integer" or not dtype.is_float:
            values.random_(-2 if dtype.startswith(("int", "float", "bfloat")) else 0, 3)
        else:
            values.normal_() if supply in ("Normal", "Randn") else values.uniform_(-1, 1)
        return values.to("npu", dtype.as_torch())

    return make


def _listed(results: Any) -> list[Any]:
    return [] if results is None else [results] if isinstance(results, torch.Tensor) else list(results)


class Profiler:
    def __init__(self, kernel: JITKernel, supply_type: TensorSupplyType = TensorSupplyType.Auto) -> None:
        self.func, self.supply_type = kernel, supply_type

    def _get_inputs(self, sizes: Mapping[str, int] | None = None) -> list[torch.Tensor]:
        return [self._tensor(param, sizes or {}) for param in self.func.inputs]

    def _tensor(self, param: m.Buffer | m.Var, sizes: Mapping[str, int]) -> torch.Tensor:
        shape = [sizes.get(str(size), m.static(size)) for size in getattr(param, "shape", [None])]
        if None in shape:
            raise LaunchError(f"no value can be made up for `{param.name}`", hint="pass `input_tensors`")
        return get_tensor_supply(self.supply_type)(KernelParam(param.dtype, [size or 0 for size in shape]))

    def run_once(self, func: Callable[..., Any] | None = None) -> Any:
        return (func or self.func)(*self._get_inputs())

    def assert_allclose(
        self,
        reference_program: Callable[..., Any],
        input_tensors: Sequence[Any] | None = None,
        atol: float = 1e-2,
        rtol: float = 1e-2,
        max_mismatched_ratio: float = 0.01,
    ) -> None:
        def compare(results: list[Any], expected: list[Any]) -> None:
            if not expected or len(results) != len(expected):
                raise AssertionError(f"the kernel returns {len(results)} tensors, and the reference {len(expected)}")
            for pair in zip(results, expected, strict=True):
                if pair[1] is not None:
                    torch_assert_close(*pair, rtol, atol, max_mismatched_ratio, check_dtype=False)

        self.manual_assert_close(reference_program, input_tensors, manual_check_prog=compare)

    def manual_assert_close(
        self,
        reference_program: Callable[..., Any],
        input_tensors: Sequence[Any] | None = None,
        *,
        manual_check_prog: Callable[[list[Any], list[Any]], None],
    ) -> None:
        inputs = self._get_inputs() if input_tensors is None else input_tensors
        expected = _listed(reference_program(*inputs))
        manual_check_prog(_listed(self.func(*inputs)), expected)

    def do_bench(
        self,
        func: Callable[..., Any] | None = None,
        *args: Any,
        input_tensors: Sequence[Any] | None = None,
        dynamic_symbolic_constraints: Mapping[str, int] | None = None,
        **options: Any,
    ) -> Any:
        inputs = self._get_inputs(dynamic_symbolic_constraints) if input_tensors is None else input_tensors
        return do_bench(functools.partial(func or self.func, *inputs), **options)
