"""Works a name out from a size that is written with it, as the text of a port does when it is called."""

from __future__ import annotations

from collections.abc import Collection

from npu_tilelang_migrate import model as m
from npu_tilelang_migrate.migrate.symbolic.algebra import polynomial
from npu_tilelang_migrate.migrate.symbolic.meta import Meta, roots_of


def solved(size: m.Scalar, actual: m.Scalar, unknown: Collection[str]) -> tuple[str, m.Scalar] | None:
    """The one `unknown` name in a size such as `2 * n + 1`, and its value if the size is `actual`.

    `n // 2` is taken to leave no remainder, as it does where elements are packed in pairs.
    """
    form = polynomial(size)
    atoms = [atom for atom in form.atoms if not roots_of(atom).isdisjoint(unknown)]
    if len(atoms) != 1:
        return None
    (atom,) = atoms
    slope, rest = form.split(atom)
    if not roots_of(slope.atoms).isdisjoint(unknown):
        return None
    whole = (polynomial(actual) - rest).expression()
    value = whole if slope == 1 else m.apply("floordiv", whole, slope.expression())
    if isinstance(atom, Meta) and atom.text in unknown:
        return atom.text, value
    if isinstance(atom, Meta) and atom.definition is not None:
        return solved(atom.definition, value, unknown)
    if isinstance(atom, m.Op) and atom.op == "floordiv" and roots_of(atom.args[1]).isdisjoint(unknown):
        return solved(atom.args[0], m.apply("mul", value, atom.args[1]), unknown)
    return None
