"""Normal forms of integer expressions, and proofs about their signs. What is not proved is checked in the port."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import TypeVar

from npu_tilelang_migrate import limits
from npu_tilelang_migrate import model as m
from npu_tilelang_migrate.migrate.symbolic.meta import DERIVED, Counter, Meta, is_static
from npu_tilelang_migrate.migrate.symbolic.samples import has_counterexample
from npu_tilelang_migrate.model.polynomials import Polynomial

DIVISIONS = ("floordiv", "ceildiv", "mod")
SELECTS = ("select", "if_then_else")
OPPOSITE = {"lt": "ge", "le": "gt", "gt": "le", "ge": "lt"}
_T = TypeVar("_T")
_INDICES = (m.INT32, m.INT64)
_MAX_DEPTH = 14
_LONGEST_STRIDE = 1 << 20
_HASH_FACTOR = 1 << 28


def is_index(value: object) -> bool:
    return value.dtype in _INDICES if isinstance(value, m.Expr) else type(value) is int


def polynomial(value: m.Scalar) -> Polynomial:
    if (known := m.static(value)) is not None:
        return Polynomial.of(known)
    assert isinstance(value, m.Expr)
    if isinstance(value, Meta) and _is_transparent(value.definition):
        return polynomial(value.definition)  # type: ignore[arg-type]
    if not isinstance(value, m.Op) or not all(map(is_index, (value, *value.args))):
        return Polynomial.of(_parts_simplified(value))
    return _remembered(value.key(), value, lambda: _normal_form(value))


def _remembered(key: object, subject: object, derive: Callable[[], _T]) -> _T:
    """The subject is kept with the result, because its key holds the identities of its variables."""
    if (found := DERIVED.get(key)) is None:
        found = DERIVED[key] = derive(), subject
    return found[0]


def _normal_form(value: m.Op) -> Polynomial:
    parts = [_in_width(polynomial(arg), value.dtype, _is_data) for arg in value.args]
    first, count = parts[0], parts[-1].constant
    if value.op in ("shl", "shr"):
        limits.SHIFT.check(count or 0)
    match value.op:
        case "mul" | "shl" | "cast" if _may_wrap(value, parts):
            return Polynomial.of(_parts_simplified(value))
        case "add":
            return first + parts[1]
        case "sub":
            return first - parts[1]
        case "mul":
            return _product(first, parts[1], value.dtype)
        case "neg":
            return -first
        case "cast" if not is_static(value) or all(meta.has_known_dtype for meta in m.find(value, Meta)):
            return first
        case "shl" if count is not None and count >= 0:
            return _product(first, Polynomial.of(1 << count), value.dtype)
        case "shr" if count is not None and 0 <= count < value.dtype.bits - 1:
            return _division("floordiv", first, Polynomial.of(2**count))
        case "and" if count is not None and count >= 0 and count & (count + 1) == 0:
            return _division("mod", first, Polynomial.of(count + 1))
        case "truncdiv" | "div" | "rem" if is_natural(first) and is_natural(parts[1]):
            return _division("mod" if value.op == "rem" else "floordiv", first, parts[1])
        case "floordiv" | "ceildiv" | "mod":
            return _division(value.op, first, parts[1])
        case "min" | "max":
            for a, b in (parts, parts[::-1]):
                if is_natural(b - a):
                    return a if value.op == "min" else b
    return Polynomial.of(m.Op(value.op, tuple(part.expression() for part in parts), value.dtype))


def _in_width(value: Polynomial, dtype: m.DType, matters: Callable[[m.Expr], bool]) -> Polynomial:
    """A normal form has no casts between int32 and int64, but for the atoms whose width matters."""
    made = Polynomial()
    for factor, atoms in value:
        term = Polynomial.of(factor)
        for atom in atoms:
            term *= Polynomial.of(m.cast(atom, dtype) if atom.dtype != dtype and matters(atom) else atom)
        made += term
    return made


def _is_data(value: m.Expr) -> bool:
    """Whether it comes from a tensor or an argument of the launch, and so may be as large as its dtype allows."""
    return m.contains(value, m.Load) or any(
        var.role is m.Role.PARAMETER or (var.value is not None and _is_data(var.value)) for var in m.find(value, m.Var)
    )


def _may_wrap(value: m.Op, parts: list[Polynomial]) -> bool:
    """Whether it is written to lose its high bits, as in a hash or `(x << 28) >> 28`. A polynomial would keep them."""
    if is_static(value):
        return False
    if value.op == "shl":
        return _is_data(value)
    if value.op == "cast":
        return any(
            isinstance(atom, m.Op) and atom.op == "cast" and atom.dtype != value.dtype for atom in parts[0].atoms
        )
    return value.dtype == m.INT32 and any(abs(factor) > _HASH_FACTOR for factor, _ in parts[0] * parts[1])


def _product(a: Polynomial, b: Polynomial, dtype: m.DType) -> Polynomial:
    """In int64, the square of a counter or a multiple such as a hash takes is no place in a tensor, and stays wide."""
    found = a * b
    if dtype == m.INT64 and any(
        abs(factor) > _LONGEST_STRIDE or sum(isinstance(atom, Counter) for atom in atoms) > 1
        for factor, atoms in found
        if atoms
    ):
        return _in_width(found, dtype, lambda atom: not is_static(atom))
    return found


def _is_transparent(definition: object) -> bool:
    """Whether the arithmetic behind a name says more than the name. A literal keeps its name."""
    if not isinstance(definition, m.Op):
        return isinstance(definition, Meta)
    atoms = polynomial(definition).atoms
    return all(not isinstance(atom, m.Op) or atom.op == "ceildiv" for atom in atoms) and bool(atoms)


def _division(op: str, top: Polynomial, bottom: Polynomial) -> Polynomial:
    if top.constant is not None and bottom.constant:
        return Polynomial.of(m.apply(op, top.constant, bottom.constant))
    if op == "floordiv" and bottom != 1 and _is_rounded_up(top, bottom):
        op, top = "ceildiv", top - bottom + 1
    whole, rest = top.divided(bottom) if bottom != 0 else (Polynomial(), top)
    if rest == 0 or (op != "ceildiv" and is_natural(rest) and is_natural(bottom - rest - 1)):
        return rest if op == "mod" else whole
    if not is_natural(rest):
        whole, rest = Polynomial(), top
    atom = Polynomial.of(m.apply(op, rest.expression(), bottom.expression()))
    return atom if op == "mod" else whole + atom


def _is_rounded_up(top: Polynomial, bottom: Polynomial) -> bool:
    """Whether it is written as in `(n + block - 1) // block`."""
    left = top - bottom + 1
    return bool(left.atoms) and all(factor > 0 and atoms for factor, atoms in left)


def _parts_simplified(value: m.Expr) -> m.Expr:
    if isinstance(value, m.Load):
        return m.Load(value.buffer, tuple(map(simplified, value.starts)))
    return m.Op(value.op, tuple(map(simplified, value.args)), value.dtype) if isinstance(value, m.Op) else value


def simplified(value: m.Scalar) -> m.Scalar:
    """The same value with its integer parts in normal form, and the conditions that are sure folded."""
    if isinstance(value, m.Op) and value.op in m.COMPARISONS and all(type(arg) is int for arg in value.args):
        return m.apply(value.op, *value.args)  # type: ignore[no-any-return]
    if not isinstance(value, m.Op | m.Load) or (is_static(value) and not is_index(value)):
        return value
    if isinstance(value, m.Load):
        return _parts_simplified(value)
    if value.op in m.COMPARISONS and all(map(is_index, value.args)):
        left, right = map(polynomial, value.args)
        difference = left - right
        if any(_is_data(atom) and all(side.split(atom)[0] != 0 for side in (left, right)) for atom in difference.atoms):
            return _parts_simplified(value)  # `x > -x` is not `2 * x > 0`, which overflows.
        return compared(value.op, difference)
    if value.op in SELECTS and not isinstance(test := simplified(value.args[0]), m.Expr):
        chosen = simplified(value.args[1 if test else 2])
        return chosen if m.dtype_of(chosen) == value.dtype else m.cast(chosen, value.dtype)
    if value.dtype == m.BOOL and value.op in ("logical_and", "and", "logical_or", "or"):
        is_and, (a, b) = value.op.endswith("and"), map(simplified, value.args)
        for fixed, other in ((a, b), (b, a)):
            if not isinstance(fixed, m.Expr):
                return truth(other) if bool(fixed) == is_and else bool(fixed)
        return m.Op("logical_and" if is_and else "logical_or", (truth(a), truth(b)), m.BOOL)
    if value.op == "logical_not" or (value.op, value.dtype) == ("not", m.BOOL):
        return negated(simplified(value.args[0]))
    return polynomial(value).expression() if is_index(value) else _parts_simplified(value)


def truth(value: m.Scalar) -> m.Scalar:
    return value if m.dtype_of(value) == m.BOOL or is_static(value) else m.apply("ne", value, 0)


def compared(op: str, difference: Polynomial) -> m.Scalar:
    """`difference op 0`."""
    below, above = is_natural(-difference - 1), is_natural(difference - 1)
    if op in ("eq", "ne") and (below or above or difference == 0):
        return (difference == 0) == (op == "eq")
    if op in ("lt", "ge") and (below or is_natural(difference)):
        return below == (op == "lt")
    if op in ("gt", "le") and (above or is_natural(-difference)):
        return above == (op == "gt")
    return m.Op(op, tuple(side.expression() for side in difference.sides()), m.BOOL)


def negated(test: m.Scalar) -> m.Scalar:
    if isinstance(test, m.Op) and not is_static(test):
        if test.op in OPPOSITE and all(map(is_index, test.args)):
            return m.Op(OPPOSITE[test.op], test.args, m.BOOL)
        if test.op in ("eq", "ne"):
            return m.Op("ne" if test.op == "eq" else "eq", test.args, m.BOOL)
        if test.op == "logical_or":
            return m.Op("logical_and", tuple(map(negated, test.args)), m.BOOL)
    return test.args[0] if isinstance(test, m.Op) and test.op == "logical_not" else m.apply("logical_not", truth(test))


def conjuncts(test: m.Scalar) -> Iterator[m.Scalar]:
    if isinstance(test, m.Op) and test.op == "logical_and" and not is_static(test):
        for part in test.args:
            yield from conjuncts(part)
    elif isinstance(test, m.Expr) or not test:
        yield truth(test)


def margin(test: m.Scalar) -> Polynomial | None:
    """For an inequality of integers, what it says is not negative."""
    if not isinstance(test, m.Op) or test.op not in OPPOSITE or not all(map(is_index, test.args)):
        return None
    difference = polynomial(test.args[0]) - polynomial(test.args[1])
    return (difference if test.op in ("gt", "ge") else -difference) - int(test.op in ("gt", "lt"))


def equal(a: m.Scalar, b: m.Scalar) -> bool:
    difference = polynomial(a) - polynomial(b)
    for atom in difference.atoms:
        if isinstance(atom, Meta) and type(atom.definition) is int:
            difference = difference.substituted(atom, Polynomial.of(atom.definition))
    return difference == 0


def at_most(a: m.Scalar, b: m.Scalar) -> bool:
    return equal(a, b) or is_natural(polynomial(b) - polynomial(a))


def is_natural(value: Polynomial, depth: int = _MAX_DEPTH) -> bool:
    """Whether it is proved not to be negative. Variables give way to their bounds, the most derived first."""
    if (known := value.constant) is not None:
        return known >= 0
    return _remembered((value, depth), value, lambda: _search_for_proof(value, depth))


def _search_for_proof(value: Polynomial, depth: int) -> bool:
    if has_counterexample(value):
        return False
    atom = max(value.atoms, key=_height)
    if not _height(atom):
        return _holds_for_sizes(value)
    slope, rest = value.split(atom)
    if not depth or any(m.same(atom, other) for other in slope.atoms):
        return False
    for sign in (1, -1):
        if is_natural(slope * sign, depth - 1):
            cases = _cases(atom, slope, rest, sign > 0)
            return any(all(is_natural(part, depth - 1) for part in case) for case in cases)
    return False


def _height(atom: m.Scalar) -> int:
    if isinstance(atom, Counter):
        return 1 + _height(atom.extent)
    if isinstance(atom, m.Var) and atom.value is not None:
        return 1 + _height(atom.value)
    if isinstance(atom, Meta) and isinstance(atom.definition, m.Expr):
        return 1 + _height(atom.definition)
    return 1 + max(map(_height, atom.args)) if isinstance(atom, m.Op) else 0


def _holds_for_sizes(value: Polynomial) -> bool:
    for atom in value.atoms:
        if isinstance(atom, Meta) and type(atom.definition) is int:
            value = value.substituted(atom, Polynomial.of(atom.definition))
            continue
        is_size = isinstance(atom, m.Var) and atom.role is m.Role.SYMBOL
        least = 1 if is_size else atom.least if isinstance(atom, Meta) else None
        if least is None:
            return False
        value = value.substituted(atom, Polynomial.of(atom) + least)
    return all(factor > 0 for factor, _ in value)


def _cases(atom: m.Expr, slope: Polynomial, rest: Polynomial, rises: bool) -> Iterator[list[Polynomial]]:
    """Lists of polynomials without `atom`. If none in a list is negative, neither is `slope * atom + rest`."""

    def at(*values: m.Scalar | Polynomial) -> list[Polynomial]:
        return [slope * (v if isinstance(v, Polynomial) else polynomial(v)) + rest for v in values]

    if isinstance(atom, Counter):
        yield at(0 if rises else polynomial(atom.extent) - 1)
    elif isinstance(atom, m.Var) and atom.value is not None and not m.contains(atom.value, m.Load):
        yield at(atom.value)
    elif isinstance(atom, Meta) and atom.definition is not None:
        yield from [at(atom.least)] if rises and atom.least is not None else []
        yield at(atom.definition)
    elif isinstance(atom, m.Op) and atom.op in SELECTS:
        yield at(*atom.args[1:])
    elif isinstance(atom, m.Op) and atom.op in ("min", "max"):
        yield from [at(*atom.args)] if rises == (atom.op == "min") else map(at, atom.args)
    elif isinstance(atom, m.Op) and atom.op in DIVISIONS:
        top, bottom = map(polynomial, atom.args)
        positive = bottom - 1
        if atom.op == "mod":
            yield [positive, *at(0 if rises else positive)]
            return
        # `bottom * atom` lies between these two.
        low = top if atom.op == "ceildiv" else top - positive
        high = low + positive
        scale, left = slope.divided(bottom)
        if left == 0:
            yield [positive, scale * (low if rises else high) + rest]
        if slope == (1 if rises else -1):
            yield [positive, rest * bottom + (high if rises else -low)]
        if rises:
            yield [positive, top, rest]
            yield [positive, high - bottom, slope + rest]
