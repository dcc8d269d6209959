"""The original's results, as they are saved for a `run_test` that has no torch reference to compare with."""

from __future__ import annotations

import io
import types
from collections.abc import Sequence
from typing import Any

import torch

from npu_tilelang_migrate import model as m
from npu_tilelang_migrate.migrate.verify import values
from npu_tilelang_migrate.migrate.verify.comparison import coarsest_dtype, results_of, typical_size
from npu_tilelang_migrate.migrate.verify.plan import VARIABLES, Case
from npu_tilelang_migrate.migrate.write.selftest import SAVED_VERSION

_MOST_ELEMENTS = 1 << 20


def worth_saving(cases: Sequence[Case], is_module: bool) -> list[Case]:
    """Of one kernel's cases, the smallest. A script, which has few kernels, keeps all that are small."""
    cases = [one for one in cases if one.calls[0][0] != VARIABLES]  # A `run_test` leaves the file as it is.
    if not is_module:  # Its classes have no module that another process could import them from.
        cases = [one for one in cases if not any(isinstance(x, values.Pickled) for x in values.leaves_in(one.calls))]
    ordered = sorted(cases, key=lambda case: values.elements_in(case.outputs))
    return ordered[:1] + [
        one for one in ordered[1:] if not is_module and values.elements_in(one.outputs) <= _MOST_ELEMENTS
    ]


def saved_results(cases: Sequence[Case], module: types.ModuleType) -> bytes:
    """`module` is the port. The file names nothing of the toolkit's, so it opens where only the port is."""

    def plain(leaf: Any) -> Any:
        return "".join(leaf) if isinstance(leaf, m.DType) else leaf

    kept = [
        {
            "entry": case.entry,
            "calls": values.map_leaves(values.unpacked(case.calls, module), plain),
            "expected": _expected(case),
        }
        for case in cases
    ]
    torch.save({"version": SAVED_VERSION, "cases": kept}, stream := io.BytesIO())
    return stream.getvalue()


def _expected(case: Case) -> dict[int, Any]:
    """By position, each tensor that the call made or changed, which elements are defined, and what to judge them by."""
    expected = {}
    for position, (output, _) in results_of(case).items():
        dtype = coarsest_dtype(case) if output.is_floating_point() and output.itemsize > 1 else output.dtype
        expected[position] = output, values.is_written(output), (dtype, typical_size(output))
    return expected
