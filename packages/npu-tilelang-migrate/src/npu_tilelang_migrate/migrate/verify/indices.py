"""Which values the integers of a kernel's tensors may take, from what the kernel does with them."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from fractions import Fraction

from npu_tilelang_migrate import model as m

_Holder = m.Buffer | m.Var


@dataclass
class IndexUse:
    """How the elements of a tensor serve as indices."""

    bound: int | None = None
    """Values from 0 up to this, but not this one, stay inside every axis that they index."""
    scatters: bool = False
    """Whether they choose where a plain store to a tensor goes, so that equal values would race."""
    holds_offsets: bool = False
    """Whether they are read at both `i` and `i + 1`, as the two ends of a segment are, and so must be in order."""


def index_uses(kernel: m.Kernel, size_of: Callable[[m.Scalar], int | None]) -> dict[m.Buffer, IndexUse]:
    """`size_of` gives the value of an extent, if it has one."""
    uses = {param: IndexUse() for param in m.find(kernel.params, m.Buffer) if param.dtype.is_integer}
    sources: dict[_Holder, set[m.Buffer]] = {tensor: {tensor} for tensor in uses}

    def sources_of(value: object) -> set[m.Buffer]:
        return {tensor for holder in _holders(value) for tensor in sources.get(holder, ())}

    flows = list(_flows(kernel))
    for target, value in flows * 2:  # Twice, for the values that a loop carries.
        if target.dtype.is_integer:
            sources.setdefault(target, set()).update(sources_of(value))
    loops = (axis for loop in m.find(kernel.body, m.Loop) for axis in loop.axes)
    counts = {axis.var: axis.stop for axis in loops}
    stored = {id(store.target) for store in m.find(kernel.body, m.Store)}
    stored |= {id(one) for call in m.find(kernel.body, m.Call) if call.name == "copy" for one in call.operands()[1]}
    accesses: list[m.Load | m.Slice] = [*m.find(kernel.body, m.Load), *m.find(kernel.body, m.Slice)]
    for access in accesses:
        for index, extent in zip(access.starts, access.buffer.shape, strict=True):
            for tensor in sources_of(index):
                use, size = uses[tensor], size_of(extent)
                use.scatters |= id(access) in stored and access.buffer.scope == "global"
                if size is not None:
                    step = _step(index, lambda part, tensor=tensor: tensor in sources_of(part), counts)  # type: ignore[misc]
                    bound = max(size // math.ceil(step), 1)
                    use.bound = min(bound, use.bound or bound)
    for tensor, use in uses.items():
        starts = [load.starts[0] for load in m.find(kernel.body, m.Load) if load.buffer is tensor and tensor.rank == 1]
        use.holds_offsets = any(m.static(m.difference(end, start)) == 1 for start in starts for end in starts)
    return uses


def _flows(kernel: m.Kernel) -> Iterator[tuple[_Holder, object]]:
    """Each variable or buffer, with something that its value is computed from."""
    for statement in m.walk(kernel.body):
        match statement:
            case m.Let(var, value):
                yield var, value
            case m.Store(target, value) if target.buffer.scope != "global":
                yield target.buffer.storage, value
            case m.Loop(axes=axes):
                yield from ((axis.var, (axis.start, axis.stop)) for axis in axes)
            case m.Call():
                given, results = statement.operands()
                yield from ((one.buffer.storage, given) for one in results if one.buffer.scope != "global")


def _holders(value: object) -> Iterator[_Holder]:
    """The variables and buffers that a value is computed from. What merely indexes them does not count."""
    if isinstance(value, m.Var):
        yield value
    elif isinstance(value, m.Buffer | m.Load | m.Slice):
        yield value.buffer.storage
    elif isinstance(value, m.Op) and value.op not in ("mod", "and") and value.dtype != m.BOOL:  # Those have any input.
        yield from _holders(value.args)
    elif isinstance(value, tuple | list):
        yield from (holder for part in value for holder in _holders(part))


def _step(index: object, varies: Callable[[object], bool], counts: Mapping[m.Var, m.Scalar]) -> Fraction:
    """How far an index such as `table[b] * page_size + i` moves when the part that varies grows by one.

    `counts` has the end of each loop, so that a loop over `T.ceildiv(length, block)` blocks moves as `length` does.
    """
    if isinstance(index, m.Var) and (value := counts.get(index, index.value)) is not None:
        return _step(value, varies, counts)
    if not isinstance(index, m.Op):
        return Fraction(1)
    inner = max((_step(arg, varies, counts) for arg in index.args if varies(arg)), default=Fraction(1))
    if index.op == "ceildiv":
        return inner / max(m.static(index.args[1]) or 1, 1)
    factors = [m.static(arg) for arg in index.args] if index.op == "mul" else []
    return inner * max([1, *filter(None, factors)])
