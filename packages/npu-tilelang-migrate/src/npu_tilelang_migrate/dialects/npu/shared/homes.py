"""Which memory each buffer lives in. `alloc_shared` and `alloc_fragment` leave that to how a buffer is used."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator

from npu_core.chips import Space
from npu_tilelang_migrate import model as m

NAMED = {"ub": Space.UB, "L1": Space.L1, "L0A": Space.L0A, "L0B": Space.L0B, "L0C": Space.L0C, "global": Space.GM}

_GEMMS = ("gemm", "gemm_v0")
COPIES = ("copy", "load_nd2nz", "store_nz2nd", "store_fixpipe", "atomic_add", "atomic_addx4", "tile.atomic_add")
_FILLS = ("clear", "fill", "vbrc")


def homes(block: m.Block) -> dict[m.Buffer, Space]:
    """A buffer that the vector unit needs lives in UB, even if the cube unit needs it too."""
    wanted: dict[m.Buffer, set[Space]] = defaultdict(set)
    copies: list[tuple[m.Buffer, m.Buffer]] = []
    for statement in m.walk(block):
        for buffer, space in _needs(statement, copies):
            wanted[buffer.storage].add(space)
    for dst, src in copies:
        if NAMED.get(dst.scope) in (Space.L0A, Space.L0B) or Space.L0A in wanted[dst] or Space.L0B in wanted[dst]:
            wanted[src].add(Space.L1)
        elif Space.L0C not in wanted[src]:
            wanted[src].add(Space.UB)
        if Space.L0C in wanted[dst]:
            wanted[dst].add(Space.UB)
    buffers = (made.buffer for made in m.find(block, m.Allocate))
    return {b: NAMED.get(b.scope) or (next(iter(wanted[b])) if len(wanted[b]) == 1 else Space.UB) for b in buffers}


def _needs(statement: m.Statement, copies: list[tuple[m.Buffer, m.Buffer]]) -> Iterator[tuple[m.Buffer, Space]]:
    if not isinstance(statement, m.Call):
        yield from ((load.buffer, Space.UB) for load in m.find(m.head(statement), m.Load))
        return
    if statement.is_self_copy:
        return
    name, arguments = statement.main_name, statement.arguments
    memory = {key: value.buffer for key, value in arguments.items() if isinstance(value, m.Memory)}
    if name in (*_GEMMS, "mma"):
        spaces = (Space.L0A, Space.L0B, Space.L0C) if name == "mma" else (Space.L1, Space.L1, Space.L0C)
        yield from ((memory[key], space) for key, space in zip("ABC", spaces, strict=True) if key in memory)
    elif name in COPIES and memory.keys() >= {"dst", "src"}:
        copies.append((memory["dst"], memory["src"]))
    elif not (name in _FILLS and is_zero(arguments.get("value", arguments.get("src", 0)))):
        yield from ((buffer, Space.UB) for buffer in m.find(arguments, m.Buffer))


def is_zero(value: object) -> bool:
    value = value.value if isinstance(value, m.Const) else value
    return isinstance(value, int | float) and value == 0
