"""Takes each variant of a kernel through the stages, and works out what its factory must check and choose."""

from __future__ import annotations

import functools
import math
from collections import ChainMap
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from npu_core.chips import KIB, Space
from npu_core.diagnostics import Diagnostic, Location
from npu_core.errors import NpuError
from npu_tilelang_migrate import model as m
from npu_tilelang_migrate.dialects.gpu.options import check_options
from npu_tilelang_migrate.dialects.gpu.reducers import check_reducers
from npu_tilelang_migrate.lint.analysis.memory import UB_LIMIT, kilobytes
from npu_tilelang_migrate.migrate.emit import buffers, footprint, hangs, maps, turns, wide_selects
from npu_tilelang_migrate.migrate.emit.vectoriser import CHIP
from npu_tilelang_migrate.migrate.errors import Refusal, TooLarge, ValueNotGiven, review_note
from npu_tilelang_migrate.migrate.read import branches
from npu_tilelang_migrate.migrate.read.interface import check_buffers, lengths_of
from npu_tilelang_migrate.migrate.read.reader import SymbolicReader
from npu_tilelang_migrate.migrate.read.site import Example, Site
from npu_tilelang_migrate.migrate.read.sizes import mark_sizes
from npu_tilelang_migrate.migrate.read.values import Fork
from npu_tilelang_migrate.migrate.symbolic.algebra import polynomial
from npu_tilelang_migrate.migrate.symbolic.meta import Counter, Meta, SymbolicFloat, is_python, is_static, roots_of
from npu_tilelang_migrate.migrate.symbolic.printer import assertion, fresh_name, python
from npu_tilelang_migrate.migrate.transform import (
    calls,
    depths,
    distribute,
    elements,
    exponentials,
    groups,
    jumps,
    launches,
    loops,
    nans,
    nodes,
    products,
    rounding,
    rows,
    storage,
    strips,
    sweeps,
    tiling,
)
from npu_tilelang_migrate.migrate.transform.nodes import MapProgram
from npu_tilelang_migrate.migrate.transform.piece_sizes import CHOICES, PieceSizes
from npu_tilelang_migrate.migrate.transform.reshape import Reshaper
from npu_tilelang_migrate.migrate.variants import Choice, Ported, Variant, refusals, variants
from npu_tilelang_migrate.migrate.write import preamble
from npu_tilelang_migrate.model.polynomials import Polynomial

Decisions = tuple[tuple[str, bool], ...]

_MAX_CONDITIONS = 14
_MAX_VARIANTS = 96
_MAX_FAILURES = 8
"""If this many of the plainest cases are refused before one is ported, the kernel is, for their commonest cause."""
_USUAL_THREADS = 256
_BUDGETS = {Space.UB: "UB_BUDGET", Space.L1: "L1_BUDGET", Space.L0C: "L0C_BUDGET"}
_LIMITS = {Space.UB: UB_LIMIT - 1, Space.L1: CHIP.memory[Space.L1], Space.L0C: CHIP.memory[Space.L0C]}


class _Strategy(NamedTuple):
    serial_too: bool
    """Whether serial loops become axes of tiles, where their turns are independent."""
    all_long: bool = False
    """Whether even the axes that the author has cut into blocks may be cut again."""
    in_pieces: bool = False
    """Whether the axes that remain whole are gone through in pieces."""


_STRATEGIES = (
    *(_Strategy(serial_too, all_long) for serial_too in (True, False) for all_long in (False, True)),
    *(_Strategy(serial_too, in_pieces=True) for serial_too in (True, False)),
)


def compile_kernel(site: Site) -> Ported:
    """Port a kernel, or raise `Refusal`.

    Compile-time branches stay in the port if they can, which gives shorter code. Otherwise each makes variants.
    """
    first: Refusal | None = None
    for forks in (False, True):
        try:
            ported = _explore(site, forks)
        except Refusal as refusal:
            first = first or refusal
            continue
        if variants(ported):
            return ported
        first = first or min(refusals(ported), key=lambda refusal: isinstance(refusal, ValueNotGiven))
    assert first is not None
    raise first


def _explore(site: Site, forks: bool) -> Ported:
    """Port a variant for each outcome of the conditions that the kernel depends on.

    If there are too many, those that the file uses come first, and then those with the fewest flags switched on.
    """
    outcomes: dict[Decisions, Variant | Refusal | str] = {}
    """A string is the further condition that a case depends on."""
    pending: list[Decisions] = [()]
    is_used = functools.cache(functools.partial(_is_used, site))
    while pending:
        decided = min(pending, key=lambda case: (not is_used(case), _rarity(case)))
        pending.remove(decided)
        count = sum(isinstance(outcome, Variant) for outcome in outcomes.values())
        failures = [one for one in outcomes.values() if isinstance(one, Refusal) and not isinstance(one, ValueNotGiven)]
        if not count and len(failures) >= _MAX_FAILURES:
            raise max(failures, key=lambda one: sum(one.diagnostic.hint == other.diagnostic.hint for other in failures))
        try:
            if count >= _MAX_VARIANTS or len(decided) > _MAX_CONDITIONS:
                hint = "split it into simpler ones, or choose its form with --arg"
                raise Refusal("the kernel takes too many forms at compile time", hint=hint)
            outcomes[decided] = _compile_variant(site, dict(decided), forks)
        except Fork as fork:
            outcomes[decided] = fork.condition
            pending += [(*decided, (fork.condition, holds)) for holds in (True, False)]
        except NpuError as error:
            outcomes[decided] = refusal = _as_refusal(error.at(site.location))
            if not decided or is_used(decided):
                raise refusal from None

    def tree(decided: Decisions) -> Ported:
        found = outcomes[decided]
        if not isinstance(found, str):
            return found
        return Choice(found, *(tree((*decided, (found, holds))) for holds in (True, False)))

    return tree(())


def _is_used(site: Site, decided: Decisions) -> bool:
    return any(all(example.holds(text) is holds for text, holds in decided) for example in site.examples)


def _rarity(decided: Decisions) -> int:
    """How many flags are on, and how many values are singled out."""
    return sum(holds != (" != " in text) for text, holds in decided)


def _as_refusal(error: NpuError) -> Refusal:
    """Turn an error of the reader into a refusal with a hint."""
    found, kind = error.diagnostic, type(error) if isinstance(error, Refusal) else Refusal
    message, hint = (
        found.message,
        found.hint or "write it otherwise; if it depends on an argument, give that with --arg",
    )
    return kind(message, hint=hint, location=found.location, related=found.related)


def _compile_variant(site: Site, decided: Mapping[str, bool], forks: bool) -> Variant:
    """Try the strategies that give the best code first. If all fail, raise the refusal of the first."""
    first: Refusal | None = None
    doubtful: list[tuple[int, Variant]] = []
    """The ports that are unlikely to fit UB, though the file's sizes do not prove it, each with its likely need."""
    has_tried_pieces = False
    for strategy in _STRATEGIES:
        is_too_large = isinstance(first, TooLarge)
        if strategy.all_long and not is_too_large:
            continue
        if strategy.in_pieces and (has_tried_pieces or not (is_too_large or doubtful)):
            break
        reader = SymbolicReader(site, decided, forks)
        kernel = reader.read()
        if strategy.in_pieces and not doubtful:  # A dtype that is known to be float32 needs no buffers for conversions.
            reader.dtypes.specialise_float32(kernel)
        compilation = _Compilation(reader, kernel, strategy)
        try:
            variant = compilation.run()
        except Refusal as refusal:
            first = first or refusal
            continue
        finally:
            has_tried_pieces |= compilation.in_pieces and not strategy.in_pieces
        if compilation.likely_ub < UB_LIMIT:
            return variant
        doubtful.append((compilation.likely_ub, variant))
    if doubtful:
        return min(doubtful, key=lambda pair: pair[0])[1]
    assert first is not None
    if isinstance(first, TooLarge):
        reader.dtypes.specialise_float32(kernel)
    if (condition := _branch_around(kernel, first.diagnostic.location)) is not None:
        reader.decide(condition)  # It is not decided, so this makes two variants, of which one lacks what was refused.
    raise first


def _branch_around(kernel: m.Kernel, place: Location | None) -> m.Scalar | None:
    """The condition of the outermost compile-time branch that has the statements at a place in one of its arms."""
    for branch in m.find(kernel.body, m.If):
        arms = [any(step.location == place for step in m.walk(arm)) for arm in (branch.body, branch.otherwise)]
        if place is not None and is_python(branch.condition) and arms[0] != arms[1]:
            return branch.condition
    return None


class _Compilation:
    def __init__(self, reader: SymbolicReader, kernel: m.Kernel, strategy: _Strategy) -> None:
        self._reader, self._kernel = reader, kernel
        self._serial_too, self._all_long, self.in_pieces = strategy
        self._lengths = lengths_of(kernel)
        self.likely_ub = 0
        self._fresh = functools.partial(fresh_name, taken=set(reader.site.file.variables))

    def _may_hold(self, condition: m.Scalar) -> bool:
        return all(example.holds(python(condition)) is not False for example in self._reader.examples)

    def _size(self, name: Meta) -> int | None:
        value = self._reader.examples[0].value(name.text) if self._reader.examples else None
        return value if isinstance(value, int) else None

    def _is_long(self, extent: m.Scalar) -> bool:
        return self._all_long or not is_static(extent) or not roots_of(extent).isdisjoint(self._lengths)

    def _width(self, dtype: SymbolicFloat) -> int:
        """The bytes that an element is taken to have. Pieces are the last resort, where 16 bits alone will do."""
        is_wide = any(m.DType(seen).bits > 16 for seen in self._reader.seen(dtype.variable) if seen is not None)
        return 2 if self.in_pieces and not is_wide else 4

    def run(self) -> Variant:
        kernel = self._kernel
        check_buffers(kernel)
        mark_sizes(kernel)
        found = kernel.launches
        if not found or not all(isinstance(statement, m.Launch | m.Let) for statement in kernel.body):
            raise Refusal("all work must stand inside `with T.Kernel(...)`", hint="pass scratch memory as a tensor")
        launches.check_independent(found)
        bodies, programs, preparation, sizing, ub_size = [], [], list[str](), list[str](), Polynomial()
        for launch in map(jumps.without_jumps, found):
            check_options(launch)
            check_reducers(launch)
            program = elements.Elements(rounding.with_names_rounded(launch), calls.translate).run(kernel.body)
            tiles = self._transform(program, pieces := PieceSizes(self._fresh))
            out = maps.lower(program)
            is_looped = len(found) == 1 and turns.takes_turns(program) and not pieces  # A loop doubles buffers.
            body = buffers.optimise(out.body, self._all_long, tiles if is_looped else None, pieces)
            body = wide_selects.separate_masks(body)
            bodies.append(body := hangs.separate_compares(body, program.notes))
            share = "" if len(found) == 1 else f" // {len(found)}"
            widths = footprint.item_sizes(body, self._fresh)
            sizes = footprint.footprints(body, widths, pads=bool(pieces))
            widest = footprint.footprints(body, {one: self._width(one) for one in widths}, pads=bool(pieces))
            widest = {space: polynomial(pieces.given(size.expression(), CHOICES[-1])) for space, size in widest.items()}
            least = python(footprint.smallest(sizes[Space.UB], tiles).expression())
            lines = [*footprint.item_size_lines(widths), *pieces.statements(f"{least} <= UB_BUDGET{share}")]
            lines += footprint.sizing(tiles, sizes, program.grid, _BUDGETS | {Space.UB: f"UB_BUDGET{share}"})
            early = [test for test in program.assumptions if not pieces.occur_in(test)]
            late = [test for test in program.assumptions if pieces.occur_in(test)]
            preparation += [*map(assertion, map(python, early)), *lines, *map(assertion, map(python, late))]
            preparation += self._memory_assertions(sizes, widest, tiles)
            self.likely_ub += self._likely_bytes(footprint.smallest(widest[Space.UB], tiles), program.threads)
            program.notes += self._uncut_row_notes(footprint.smallest(widest[Space.UB], tiles).expression())
            sizing, ub_size = sizing + lines, ub_size + sizes[Space.UB]
            program.notes += [_slow_copy_note(name, place) for place, name in out.slow.items()]
            programs.append(program)
        grids = [program.grid for program in programs]
        grid, whole = turns.over_cores(grids[0], bodies[0]) if is_looped else launches.side_by_side(grids, bodies)
        checks = self._reader.assumptions
        return Variant(
            kernel,
            [line for statement in dict.fromkeys([*checks, *preparation]) for line in statement.split("\n")],
            grid,
            whole,
            self._ub_use(ub_size.expression(), sizing),
            [change for program in programs for change in program.changes],
            [note for program in programs for note in program.notes],
            self._reader.inlined,
        )

    def _transform(self, program: MapProgram, pieces: PieceSizes) -> list[tiling.AxisTiling]:
        if program.threads:
            program.changes.append("the work of single threads became tiles")
        storage.in_native_dtypes(program)
        loops.widen_loops(program, self._serial_too, self._size)
        distribute.distribute(program)
        reshaper = Reshaper(program, self._may_hold)
        reshaper.run()
        strips.join_strips(program, self._may_hold)
        groups.split_into_groups(program, self._reader.decided, pieces)
        rows.keep_rows(program)
        program.body = nodes.rewrite(program.body, exponentials.in_base_e)
        nans.pass_over_nans(program)
        tiles = depths.deepen(program, self._fresh)
        tiles += tiling.cut(program, reshaper.spanning, self._fresh, self._is_long)
        products.separate_products(program)
        program.body = nodes.without_dead_code(program.body)
        # A conversion by arithmetic needs so many temporaries that a block of the GPU seldom fits with them.
        self.in_pieces |= bool(pieces) or storage.converts_by_arithmetic(program.body)
        if self.in_pieces:
            sweeps.sweep_in_pieces(program, pieces)
        if tiles:
            names = " and ".join(f"`{tile.size}`" for tile in tiles)
            program.changes.append(f"the factory picks {names} to fit UB and to share the work among the cores")
        return tiles

    def _memory_assertions(
        self, sizes: dict[Space, Polynomial], widest: dict[Space, Polynomial], tiles: list[tiling.AxisTiling]
    ) -> Iterator[str]:
        """Checks for the sizes that the tiles cannot make up for. In `widest`, `_width` has sized the dtypes."""
        for space, size in sizes.items():
            least, limit = footprint.smallest(widest[space], tiles).expression(), _LIMITS[space]
            hint = "make the blocks smaller, or go over long rows in a loop"
            if not is_static(least):
                raise TooLarge("a tile's size is known only at run time", hint=hint)
            for needed in self._reader.seen(python(least)) or self._least_of_all_ways(python(least)):
                if needed > limit:
                    raise TooLarge(
                        f"even the smallest tiles need {kilobytes(needed)} of {space.name}, "
                        f"where a port may use {kilobytes(limit + 1)}",
                        hint=hint,
                    )
            if names := sorted({meta.text for meta in m.find(least, Meta)}):
                fits = f"{python(size.expression())} {'<' if space is Space.UB else '<='} {(limit + 1) // KIB} * 1024"
                yield assertion(fits, f"the tiles do not fit {space.name}: make {' or '.join(names)} smaller")

    def _likely_bytes(self, size: Polynomial, threads: Sequence[Counter]) -> int:
        """What the tiles of single threads take, with the usual block and 1 for other sizes that are not given."""

        def value(part: m.Scalar, otherwise: int) -> int:
            seen = self._reader.seen(python(part)) if is_static(part) else []
            return seen[0] if seen and type(seen[0]) is int else otherwise

        count = math.prod((polynomial(thread.extent) for thread in threads), start=Polynomial.of(1))
        each = size.divided(count)[0] if threads else Polynomial()
        per_thread = sum(factor * math.prod(value(atom, 1) for atom in atoms) for factor, atoms in each)
        return per_thread * value(count.expression(), _USUAL_THREADS)

    def _least_of_all_ways(self, text: str) -> list[int]:
        """A port whose tiles fit on no way through its factory would only ever fail its own assert."""
        found = branches.on_every_way(self._reader.site, text)
        return [min(found)] if found and all(type(value) is int for value in found) else []

    def _uncut_row_notes(self, least: m.Scalar) -> Iterator[Diagnostic]:
        """Where the file gives no sizes, nothing has shown that the rows which could not be cut will fit."""
        names = sorted(roots_of(least) & self._lengths)
        if names and not self._reader.seen(python(least)):
            message = f"the port cannot cut {' or '.join(f'`{name}`' for name in names)} into tiles, and asserts that"
            message += f" {python(least)} bytes are under {kilobytes(UB_LIMIT)}"
            hint = "check your largest sizes with --arg NAME=VALUE"
            yield review_note(message, self._reader.site.location, hint)

    def _ub_use(self, size: m.Scalar, lines: list[str]) -> str:
        found = []
        for example in self._reader.examples:
            own = dict(preamble.VALUES)
            inside = Example(example.file, ChainMap(own, example.variables))  # type: ignore[arg-type]
            inside.run("\n".join(lines))
            found.append(inside.value(python(size)))
        if found and all(type(value) is int for value in found):
            return f"at most {kilobytes(max(found))} with the file's sizes"
        return f"{python(size)} bytes"


def _slow_copy_note(name: str, place: Location | None) -> Diagnostic:
    message = f"the port moves the elements of `{name}` one by one here, which is right but slow"
    hint = "index the last axis with a loop variable plus an offset, or gather on the host"
    return review_note(message, place, hint)
