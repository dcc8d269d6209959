"""Makes the graph of a kernel from the steps that its trace has noted, and from its loops and branches."""

from __future__ import annotations

import contextlib
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from typing import TypeAlias

from npu_core import ir
from npu_core.chips import Arch
from npu_core.ndarrays.value import NdArray
from npu_triton.capacity.blocks import Blocks, compact_shape
from npu_triton.capacity.graph import Node, Region, remove_dead_nodes
from npu_triton.capacity.rules import accesses, elementwise, reductions, shapes  # noqa: F401 - they add rules.
from npu_triton.capacity.rules.table import RULES
from npu_triton.capacity.vector import Block, bits_of, long_sizes
from npu_triton.values import Moves, Step

_Moved: TypeAlias = dict[NdArray, Block]
"""What a way into a join passes on, for each block after the join."""


def graph_of(outline: ir.Block, arch: Arch) -> Region:
    reader = _Reader(arch, outline)
    reader.read(outline)
    remove_dead_nodes(reader.graph.root)
    return reader.graph.root


class _Reader(Blocks):
    def __init__(self, arch: Arch, outline: ir.Block) -> None:
        super().__init__(arch)
        targets = Counter(one.target for one in ir.walk(outline) if isinstance(one, ir.Assign))
        self._joins = {var for var, count in targets.items() if count > 1}
        self._variables: dict[ir.Expr, ir.Expr] = {}

    def read(self, block: ir.Block) -> _Moved:
        """Return what the block's last way into a join passes on."""
        moved: _Moved = {}
        for statement in block:
            match statement:
                case Step():
                    self._step(statement)
                case Moves(pairs):
                    moved |= {joined: self.of_array(part) for joined, part in pairs}
                case ir.For() | ir.While():
                    self._loop(statement, moved)
                    moved = {}
                case ir.If(test, body, otherwise) if (
                    holds := ir.static(ir.substitute(test, self.same_as))
                ) is not None:
                    self._in_line(body if holds else otherwise, {})
                case ir.If():
                    self._branch(statement)
                case ir.Assign(target) if target in self._joins:
                    self.homes[target] = self.graph.region
                case ir.Assign(target, value):
                    self._name(target, ir.substitute(value, self.same_as))
                case ir.Call(result=ir.Var() as result):
                    self.homes[result] = self.graph.region
        return moved

    def _name(self, var: ir.Var, value: ir.Expr) -> None:
        if (
            isinstance(value, ir.Apply)
            and value.op == "rem"
            and value.dtype.is_integer
            and ir.static(value.args[1]) == 1
        ):
            value = ir.const(0, value.dtype)
        self.homes[var] = self.home_of(value)
        if isinstance(value, ir.Const):
            self.same_as[var] = value
        elif self._joins.isdisjoint(ir.find(value, ir.Var)):
            self.same_as[var] = value if isinstance(value, ir.Var) else self._variables.setdefault(value, var)

    def _step(self, step: Step) -> None:
        self.graph.location = step.location
        found = RULES.get(step.name, elementwise.function)(self, step) or ()
        for tensor, block in zip(step.results, found if isinstance(found, tuple) else (found,), strict=False):
            if tensor.array.axes:
                self.known.setdefault(tensor.array, block)
                if step.name == "assign":
                    block.node.name = block.node.name or step.target
            elif not tensor.array.long_axes and not block.is_scalar:
                # The uses of scalars are not followed, so each counts as needed.
                self.graph.add_after(block.node, Node("read", self.graph.region, (block.node,), has_effect=True))

    @contextlib.contextmanager
    def _scope(self) -> Iterator[None]:
        self.known = self.known.new_child()
        yield
        self.known = self.known.parents

    def _in_line(self, body: ir.Block, entering: _Moved) -> None:
        """Read a body that is known to run once. The compiler removes the loop or the branch around it."""
        with self._scope():
            self.known.update(entering)
            leaving = self.read(body)
        self.known.update(entering | leaving)

    def _loop(self, loop: ir.For | ir.While, entering: _Moved) -> None:
        if (count := _iterations(loop)) is not None and count <= 1:
            if isinstance(loop, ir.For):
                self.same_as[loop.var] = loop.start
            self._in_line(loop.body if count else (), entering)
            return
        self.graph.location = loop.location
        self.loads.clear()
        carried = {array: self._carried(array, block) for array, block in entering.items()}
        with self._scope(), self.graph.inside(is_loop=True) as body:
            self.homes |= dict.fromkeys(ir.assigned((loop,)), body)
            for block in carried.values():
                block.node.region = body
            self.known.update(carried)
            leaving = {array: block for array, block in self.read(loop.body).items() if array in carried}
            in_l0c = {array for array, block in leaving.items() if _stays_in_l0c(carried[array], block)}
            for array, block in leaving.items():
                if array not in in_l0c:
                    held = carried[array].node
                    whole = self.unit.spread(block, carried[array].shape)
                    held.yields.append(self.graph.add(Node("yield", body, (whole.node, held))))
        for array, block in carried.items():
            self.known[array] = self._after_loop(block, array in in_l0c)

    def _carried(self, array: NdArray, first: Block) -> Block:
        shape = compact_shape(array)
        start = self.unit.spread(first, shape).node
        node = Node("carried", self.graph.region, (start,), long_sizes(shape), bits_of(array.dtype), is_in_place=True)
        node.name = (
            array.element.base.name
            if isinstance(array.element, ir.Element) and isinstance(array.element.base, ir.Buffer)
            else first.node.name
        )
        return Block(self.graph.add(node), shape, array.dtype)

    def _after_loop(self, carried: Block, is_in_l0c: bool) -> Block:
        """A new node, so that nothing that is computed from it is shared with the loop's body."""
        held, region = carried.node, self.graph.region
        if is_in_l0c:
            node = self.graph.add(
                Node("load", region, (), held.shape, held.bits, location=held.location, name=held.name)
            )
            return Block(node, carried.shape, carried.dtype, product=node)
        return replace(carried, node=self.graph.add(Node("window", region, (held,), held.shape)))

    def _branch(self, branch: ir.If) -> None:
        arms: list[_Moved] = []
        for body in (branch.body, branch.otherwise):
            with self._scope(), self.graph.inside(is_loop=False):
                moved = self.read(body)
                arms.append({array: self.unit.spread(block, compact_shape(array)) for array, block in moved.items()})
        for array in arms[0] | arms[1]:
            given = [arm[array] for arm in arms if array in arm]
            node = Node("chosen", self.graph.region, tuple(one.node for one in given), given[0].node.shape)
            is_index = not isinstance(array.element, ir.Element)
            sources = tuple(leaf for one in given for leaf in one.leaves) if is_index else None
            sum_of = next((one.sum_of for one in given if one.sum_of), None)
            self.known[array] = Block(self.graph.add(node), given[0].shape, array.dtype, sources, sum_of=sum_of)


def _iterations(loop: ir.For | ir.While) -> int | None:
    """The tracer writes a helper that returns early as a loop that ends in a `break`."""
    if isinstance(loop, ir.While):
        return 1 if loop.body and isinstance(loop.body[-1], ir.Break) else None
    start, stop, step = map(ir.static, (loop.start, loop.stop, loop.step))
    return None if start is None or stop is None or step is None else len(range(start, stop, step))


def _stays_in_l0c(carried: Block, last: Block) -> bool:
    """Whether a loop only adds products to a block of zeros."""
    return (
        last.sum_of is carried.node
        and all(user.op in ("add", "chosen") for user in carried.node.users)
        and not last.node.users
        and carried.node.operands[0].op == "fill"
    )
