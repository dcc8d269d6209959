"""Tries a few values before a proof is searched for. Most claims are false, which the search is slow to find."""

from __future__ import annotations

import contextlib
import math
import zlib

from npu_core.errors import NpuError
from npu_tilelang_migrate import model as m
from npu_tilelang_migrate.migrate.symbolic.meta import DERIVED, Counter, Meta
from npu_tilelang_migrate.model.polynomials import Polynomial

_SIZES = (1, 2, 7, 61, 1009)
_TRIALS = 6


def has_counterexample(value: Polynomial) -> bool:
    """Whether it is negative for some values that its variables may have."""
    for trial in range(_TRIALS):
        with contextlib.suppress(ArithmeticError, NpuError):
            if sum(factor * math.prod(_sample_once(atom, trial) for atom in atoms) for factor, atoms in value) < 0:
                return True
    return False


def _sample_once(atom: m.Expr, trial: int) -> int:
    """The same few atoms make up nearly all claims. One is kept with its sample, so that its id stays its own."""
    if (found := DERIVED.get(key := ("sample", id(atom), trial))) is None:
        found = DERIVED[key] = _sample(atom, trial), atom
    return found[0]


def _sample(value: m.Scalar, trial: int) -> int:
    if (known := m.static(value)) is not None:
        return known
    if isinstance(value, m.Op) and value.op != "cast":
        found = m.apply(value.op, *(_sample(arg, trial) for arg in value.args))
        if not isinstance(found, int):
            raise ArithmeticError
        return found
    luck = zlib.adler32(f"{value}{trial}".encode()) * 2654435761 >> 9
    if isinstance(value, Counter):
        if (extent := _sample(value.extent, trial)) < 1:
            raise ArithmeticError
        return (extent - 1) * (trial if trial < 2 else luck % 2)
    definition = value.definition if isinstance(value, Meta) else value.value if isinstance(value, m.Var) else None
    least = (value.least or 0) if isinstance(value, Meta) else 0
    if definition is None:
        return max(_SIZES[luck % len(_SIZES)], least)
    if (found := _sample(definition, trial)) < least and getattr(value, "least", None) is not None:
        raise ArithmeticError
    return found
