"""Finds where two results part.

>>> result = compare(actual, expected)
>>> assert result.ok, result
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from npu_debug.compare.comparison import compare
    from npu_debug.compare.results import CompareError, Comparison, Difference, Element

__all__ = ["CompareError", "Comparison", "Difference", "Element", "compare"]


def __getattr__(name: str) -> Any:
    # Every `npu` command imports this package for its help, and must not wait for torch.
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from npu_debug.compare import comparison, results

    return comparison.compare if name == "compare" else getattr(results, name)
