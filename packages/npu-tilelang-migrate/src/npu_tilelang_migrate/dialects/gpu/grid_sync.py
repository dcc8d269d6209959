"""`T.sync_grid`. One core runs every block up to it, and then every block from there on."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from npu_core import ir
from npu_core.errors import UnsupportedError
from npu_core.passes.split_threads import private_variables
from npu_tilelang_migrate import model as m
from npu_tilelang_migrate.reader.names import Vocabulary

NAMES = Vocabulary()


@NAMES.instruction()
def sync_grid(lowering: Any) -> None:
    """Those at the top of a launch are taken out before it is lowered."""
    raise UnsupportedError(
        "`T.sync_grid` cannot stand in a loop or a branch here", hint="use one `T.Kernel` for each phase"
    )


def phases_of(launch: m.Launch) -> list[m.Block]:
    phases: list[m.Block] = [()]
    for statement in launch.body:
        if isinstance(statement, m.Call) and statement.name == "sync_grid":
            phases.append(())
        else:
            phases[-1] += (statement,)
    return phases


def run_in_phases(builder: ir.Builder, phases: Sequence[ir.Threads], block: ir.Var, blocks: int) -> None:
    """Buffers get an axis for the block, and variables wait in such buffers from one phase to the next."""
    whole = replace(phases[-1], body=tuple(step for phase in phases for step in phase.body))
    own = {*private_variables(whole), *whole.private}
    homes: dict[ir.Buffer | ir.Var, tuple[ir.Buffer, tuple[ir.Expr, ...]]] = {}

    def home(held: ir.Buffer | ir.Var) -> tuple[ir.Buffer, tuple[ir.Expr, ...]]:
        if held not in homes:
            axes = {block: blocks, whole.var: whole.count} if held in own else {block: blocks}
            shape = (*axes.values(), *getattr(held, "shape", ()))
            homes[held] = builder.buffer(f"{held.name}_of_block", held.dtype, shape), tuple(axes)
        return homes[held]

    def moved(node: ir.Node) -> ir.Node:
        if isinstance(node, ir.Element | ir.Store | ir.Atomic) and isinstance(node.base, ir.Buffer):
            base, outer = home(node.base)
            return replace(node, base=base, indices=(*outer, *node.indices))
        if isinstance(node, ir.View) and isinstance(node.base, ir.Buffer):
            base, outer = home(node.base)
            dims = tuple(dim if dim.axis is None else replace(dim, axis=dim.axis + len(outer)) for dim in node.dims)
            return ir.View(base, (*outer, *node.offsets), dims)
        return node

    def for_their_owners(statements: dict[ir.Var, ir.Statement]) -> ir.Block:
        shared = tuple(statement for var, statement in statements.items() if var not in own)
        return ir.Barrier(shared), *(statement for var, statement in statements.items() if var in own)

    carried: list[ir.Var] = []
    for at, phase in enumerate(phases):
        restore = for_their_owners({var: ir.Assign(var, ir.Element(*home(var))) for var in carried})
        later = set(ir.find(tuple(phases[at + 1 :]), ir.Var))
        carried = sorted(later & {*carried, *ir.assigned(phase.body)}, key=lambda var: var.name)
        save = for_their_owners({var: ir.Store(*home(var), var) for var in carried})
        region = replace(phase, body=(*restore, *ir.rewrite(phase.body, moved), *save), private=())
        builder.body.append(ir.For(block, ir.ZERO, ir.Const(blocks), ir.ONE, (region,), location=phase.location))
