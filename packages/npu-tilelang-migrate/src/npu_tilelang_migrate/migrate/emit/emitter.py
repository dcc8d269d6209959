"""Collects a port's statements, and gives its scalars the form and the names that npuir wants."""

from __future__ import annotations

import contextlib
import dataclasses
import math
from collections import Counter as Counts
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from npu_core.diagnostics import Location
from npu_tilelang_migrate import model as m
from npu_tilelang_migrate.migrate.emit.instructions import PortCall, TileFrame, TileValue
from npu_tilelang_migrate.migrate.errors import Refusal
from npu_tilelang_migrate.migrate.symbolic import algebra
from npu_tilelang_migrate.migrate.symbolic.meta import Counter, is_python, is_static, number
from npu_tilelang_migrate.migrate.transform import nodes
from npu_tilelang_migrate.migrate.transform.nans import EXTREMES
from npu_tilelang_migrate.migrate.transform.nodes import For
from npu_tilelang_migrate.migrate.transform.products import ACCUMULATOR
from npu_tilelang_migrate.migrate.transform.storage import Nibbles

_CONSTANT_NAMES = {1: "one", 2: "two", 0.5: "half", -1: "minus_one", math.inf: "inf", -math.inf: "minus_inf"}
_CONSTANT_NAMES |= {math.log(2): "ln2", 1 / math.log(2): "log2e", math.tau: "two_pi", 1 / math.pi: "one_over_pi"}
_CONSTANT_NAMES |= {-2: "minus_two", 2**31 - 1: "int_max", -(2**31): "int_min"}


@dataclass
class _Scope:
    counter: Counter | None = None
    """The counter, if this is a loop. A scalar that does not depend on it can be bound before the loop."""
    body: list[m.Statement] = field(default_factory=list)
    named: dict[object, m.Var] = field(default_factory=dict)
    loaded: dict[object, TileValue] = field(default_factory=dict)


class Emitter:
    """If `is_flat`, tiles have one axis. Otherwise all have two, and vectors along `rows` are columns."""

    def __init__(self, is_flat: bool, rows: Sequence[Counter], written: set[m.Buffer]) -> None:
        self.is_flat, self.rows, self.written = is_flat, rows, written
        self.location: Location | None = None
        self.has_gemm = False
        self.slow: dict[Location | None, str] = {}
        """The places where elements move one by one, with the buffer."""
        self.assumptions: list[m.Scalar] = []
        """What must hold of the factory's arguments."""
        self._scopes = [_Scope()]
        self._homes: dict[m.Buffer, m.Buffer] = {}
        self._writes: Counts[m.Buffer] = Counts()

    @property
    def body(self) -> m.Block:
        return tuple(self._scopes[-1].body)

    def emit(self, statement: m.Statement) -> None:
        if isinstance(statement, PortCall | m.Store):
            self._writes[statement.result if isinstance(statement, PortCall) else statement.target.buffer] += 1
        self._scopes[-1].body.append(dataclasses.replace(statement, location=self.location))

    def extend(self, statements: Iterable[m.Statement]) -> None:
        """Add what was emitted into an `arm`."""
        self._scopes[-1].body += statements

    def call(self, name: str, *args: Any, **options: Any) -> None:
        """Emit an instruction. The arguments are those of `PortCall.of`."""
        self.emit(PortCall.of(name, *args, **options))

    def temporary(self, name: str, dtype: m.DType, frame: TileFrame) -> TileValue:
        shape = tuple(1 if lane is None else lane.extent for lane in frame)
        return TileValue(m.Buffer(name, shape[self.is_flat :], dtype, "shared"), frame)

    def compute(
        self, name: str, sources: Sequence[Any], like: TileValue, dtype: m.DType | None = None, **options: Any
    ) -> TileValue:
        """An elementwise instruction, into a new buffer of the shape of `like`."""
        result = self.temporary("", dtype or like.dtype, like.frame)
        buffers = (source.buffer if isinstance(source, TileValue) else source for source in sources)
        self.call(name, *buffers, result.buffer, in_place=True, **options)
        return result

    def fill(self, target: TileValue, value: m.Scalar, overwrites: bool = True) -> TileValue:
        known = number(value)
        if known == 0 and repr(known) != "-0.0":
            self.call("clear", target.buffer, overwrites=overwrites)
        else:
            typed = (
                m.Op("cast", (value,), target.dtype)
                if is_python(value) and known is None
                else m.cast(value if known is None else known, target.dtype)
            )
            self.call("vbrc", self.name(typed, _scalar_name(value)), target.buffer, overwrites=overwrites)
        return target

    def frame_of(self, lanes: Sequence[Counter]) -> TileFrame:
        """The frame for at most two lanes, of which the outer one comes first."""
        if len(lanes) == 1 and nodes.among(lanes[0], self.rows):
            return TileFrame(lanes[0], None)
        return TileFrame(*[None, None, *lanes][-2:])

    def placed(self, load: m.Load) -> m.Load:
        """Translate an element of a buffer of the passes into the buffer that the port allocates for it."""
        buffer = load.buffer
        if nodes.is_global(buffer) or buffer not in self._homes:
            return load
        home, starts = self._homes[buffer], load.starts
        is_column = buffer.rank == 1 and home.rank == 2 and m.static(home.shape[1]) == 1
        return m.Load(home, (*starts, 0) if is_column else (*[0] * (home.rank - buffer.rank), *starts))

    def allocate(self, load: m.Load, is_column: bool) -> None:
        """Give a buffer of the passes a buffer in the port. Bools are kept as floats, since a mask cannot be copied."""
        buffer = load.buffer
        shape = (*buffer.shape, 1) if is_column else (*[1] * (2 - self.is_flat - buffer.rank), *buffer.shape)
        dtype = m.FLOAT32 if buffer.dtype == m.BOOL else buffer.dtype
        scope = "fragment" if buffer.scope == ACCUMULATOR else "shared"
        self._homes.setdefault(buffer, m.Buffer(buffer.name, shape, dtype, scope, location=buffer.location))

    def version(self, loads: Iterable[m.Load]) -> object:
        """A key that stays the same for as long as the elements are sure to. A loop may change them further down."""
        changing = [self.placed(load).buffer for load in loads if self.is_changing(load)]
        loops = [scope.counter for scope in self._scopes if scope.counter is not None]
        return (*(self._writes[buffer] for buffer in changing), *loops) if changing else None

    def recall(self, key: object) -> TileValue | None:
        return next((scope.loaded[key] for scope in self._scopes if key in scope.loaded), None)

    def remember(self, key: object, tile: TileValue) -> None:
        self._scopes[-1].loaded[key] = tile

    @contextlib.contextmanager
    def loop(self, counter: Counter, stages: int = 1) -> Iterator[None]:
        extent, location = self.scalar(counter.extent), self.location
        self._scopes.append(scope := _Scope(counter))
        yield
        self._scopes.pop()
        self._scopes[-1].body.append(Serial(counter, tuple(scope.body), stages, extent, location=location))

    @contextlib.contextmanager
    def arm(self) -> Iterator[list[m.Statement]]:
        self._scopes.append(scope := _Scope())
        yield scope.body
        self._scopes.pop()

    @contextlib.contextmanager
    def when(self, tests: Sequence[m.Scalar], joined_by: str = "logical_and") -> Iterator[None]:
        """Run what is emitted inside only where the tests hold. If there are no tests, it always runs."""
        if not tests:
            yield
            return
        condition = m.chained(joined_by, *map(self.scalar, tests))
        with self.arm() as body:
            yield
        if isinstance(condition, m.Expr):
            self.emit(m.If(condition, tuple(body)))
        elif condition:
            self.extend(body)

    def name(self, value: m.Scalar, hint: str) -> m.Scalar:
        """Bind a scalar to a variable, which is hoisted out of as many loops as possible."""
        if isinstance(value, m.Var) or (is_python(value) and not isinstance(value, m.Op)):
            return value
        value = self.scalar(value)
        if not isinstance(value, m.Op | m.Load | m.Const):
            return value  # type: ignore[no-any-return]
        is_stable = not any(self.is_changing(load) for load in m.find(value, m.Load))
        if is_stable and (known := self._variable_for(value)) is not None:
            return known
        depth = len(self._scopes) - 1
        while is_stable and not m.contains(value, m.Load) and self._is_loop_invariant(value, self._scopes[depth]):
            depth -= 1
        var = m.Var(hint, value.dtype, m.Role.LET, value)
        self._scopes[depth].body.append(
            m.Let(var, value, location=self.location if depth == len(self._scopes) - 1 else None)
        )
        if is_stable:
            self._scopes[depth].named[value.key()] = var
        return var

    def is_changing(self, load: m.Load) -> bool:
        return not nodes.is_global(load) or load.buffer in self.written

    def _variable_for(self, value: m.Expr) -> m.Var | None:
        return next((scope.named[value.key()] for scope in self._scopes if value.key() in scope.named), None)

    def _is_loop_invariant(self, value: m.Scalar, scope: _Scope) -> bool:
        own = [scope.counter, *(let.var for let in scope.body if isinstance(let, m.Let))]
        return scope.counter is not None and not any(nodes.among(var, own) for var in m.find(value, m.Var))

    def scalar(self, value: Any) -> Any:
        """A scalar as the scalar unit can work it out, with the GPU's meaning."""
        if isinstance(value, m.Load):
            return self._element(value)
        if not isinstance(value, m.Op) or is_python(value):
            return value
        op, dtype = value.op, value.dtype
        args = [self.scalar(arg) for arg in value.args]
        if op in ("floordiv", "mod") and dtype.is_integer and not algebra.at_most(0, value.args[0]):
            # npuir rounds towards zero.
            top, bottom = self.name(args[0], "index"), args[1]
            rest = m.apply("mod", m.apply("mod", top, bottom) + bottom, bottom)
            return rest if op == "mod" else m.apply("floordiv", top - rest, bottom)
        if op in ("shl", "shr") or (op == "pow" and dtype.is_integer and m.static(args[0]) == 2):
            return self._shift_by_arithmetic(value)
        if op in EXTREMES:
            a, b = (self.name(arg, "operand") for arg in args)
            if op in ("fmax", "fmin"):  # TVM takes `b == b` to be true.
                b = m.apply("select", b >= m.Const(-math.inf, m.FLOAT32), b, a)
            return m.apply("select", m.apply("gt" if EXTREMES[op] == "max" else "lt", a, b), a, b)
        if op == "abs":
            return m.apply("max", args[0], -args[0])
        if op == "cast" and m.dtype_of(args[0]) == m.BOOL:
            return m.apply("select", args[0], m.cast(1, dtype), m.cast(0, dtype))
        made = m.Op(op, tuple(args), dtype)
        return made if (known := self._variable_for(made)) is None else known

    def _shift_by_arithmetic(self, value: m.Op) -> Any:
        (source, count), last = value.args, value.dtype.bits - 1
        power = self.name(self.scalar(_power_of_two(count, value.dtype)), "power_of_two")
        if value.op == "pow":
            return power
        result = m.apply("mul" if value.op == "shl" else "floordiv", source, power)
        if value.op == "shr" and not algebra.at_most(count, last - 1):
            # The last power of two is negative in the dtype.
            result = m.apply("select", count >= last, m.apply("select", source < 0, -1, 0), result)
        return self.scalar(result)

    def _element(self, load: m.Load) -> m.Scalar:
        """Read one element as a scalar. An element past the edge of a tensor reads as zero, as on the GPU."""
        if isinstance(load.buffer, Nibbles):
            raise Refusal(
                f"npuir cannot read one half of a byte of `{load.buffer}` as a scalar",
                hint="copy it to a fragment first",
            )
        if not nodes.is_global(load):
            pairs = zip(load.starts, load.buffer.shape, strict=True)
            kept_in = (_clamped(index, size) if _strays(index, size) else index for index, size in pairs)
            placed = self.placed(m.Load(load.buffer, tuple(kept_in)))
            element = m.Load(placed.buffer, tuple(map(self.scalar, placed.starts)))
            return m.apply("ne", element, 0.0) if load.dtype == m.BOOL else element
        element = m.Load(load.buffer, tuple(map(self.scalar, map(_clamped, load.starts, load.buffer.shape))))
        for test in reversed(in_range(load)):
            element = m.apply("select", self.scalar(test), element, m.cast(0, load.dtype))
        return element


@dataclass(frozen=True, eq=False)
class Serial(For):
    """A loop of the port."""

    extent: m.Scalar = 0


def in_range(load: m.Load, is_guarded: bool = False) -> list[m.Scalar]:
    """What must hold for an element to exist, as far as that is not proved.

    On the chip only lanes can stray, and an element that `is_guarded` by a test which the port makes after the read.
    """
    pairs, checks_all = zip(load.starts, load.buffer.shape, strict=True), nodes.is_global(load) or is_guarded
    checked = [(index, size) for index, size in pairs if checks_all or nodes.lanes_in(index) or _strays(index, size)]
    tests = (
        algebra.simplified(test)
        for index, size in checked
        for test in (m.apply("ge", index, 0), m.apply("lt", index, size))
    )
    return [test for test in tests if test is not True]


def _clamped(index: m.Scalar, size: m.Scalar) -> m.Scalar:
    return algebra.simplified(m.apply("min", m.apply("max", index, 0), size - 1))


def _strays(index: m.Scalar, size: m.Scalar) -> bool:
    """Whether an index is sure to leave its axis in the first or the last turn of a loop.

    The original then has a test before it, as in `k > 0 and best[k - 1] == i`, and a port works out both sides.
    """
    counters = [] if isinstance(index, Counter) else [one for one in m.find(index, Counter) if one.role is m.Role.LOOP]
    ends = [nodes.substituted(index, {one: end}) for one in counters for end in (0, one.extent - 1)]
    return any(algebra.at_most(end, -1) or algebra.at_most(size, end) for end in ends)


def _power_of_two(count: m.Scalar, dtype: m.DType) -> m.Scalar:
    """Compute `2 ** count` from the bits of the count, because npuir's scalars have no shift."""
    most, one = (6, m.cast(1, dtype)) if dtype.bits == 64 else (5, 1)
    bits = next((bits for bits in range(1, most) if algebra.at_most(count, 2**bits - 1)), most)
    tests = (algebra.simplified(m.apply("eq", m.apply("mod", count // 2**bit, 2), 1)) for bit in range(bits))
    first, *others = (m.apply("select", test, 2**2**bit, one) for bit, test in enumerate(tests))
    return math.prod(others, start=first)  # type: ignore[no-any-return]


def _scalar_name(value: m.Scalar) -> str:
    """A name for the variable that holds a scalar."""
    known = number(value)
    if known is not None:
        is_short = 0 < known < 100_000 and float(known).is_integer()
        return _CONSTANT_NAMES.get(known, f"const_{int(known)}" if is_short else "constant")
    while isinstance(value, m.Op) and value.op == "cast":
        value = value.args[0]
    return f"{value}_value" if is_static(value) and str(value).isidentifier() else "scalar"
