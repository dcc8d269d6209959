"""Reads the text form that `printer` writes. Nothing in the text is executed."""

from __future__ import annotations

import ast
import functools
import json
import re
from dataclasses import replace
from typing import Any, TypeVar

from npu_core.base.limits import Limit, parse_python, within_stack
from npu_core.chips import Pipe, Space, Unit
from npu_core.diagnostics import Location
from npu_core.errors import IRSyntaxError, NpuError
from npu_core.ir import expr as e
from npu_core.ir import memory as m
from npu_core.ir import statements as s
from npu_core.ir.builder import call
from npu_core.ir.dtypes import DType
from npu_core.ir.printer import TEXT_VERSION

T = TypeVar("T")

_DTYPES = {dtype.label: dtype for dtype in DType}
_BUILTINS: dict[str, object] = {
    value.name: value for value in (e.BLOCK_IDX, e.BLOCK_NUM, e.SUBBLOCK_IDX, e.SUBBLOCK_NUM)
}
_OPERATORS: dict[type[ast.AST], str] = {
    ast.Add: "add",
    ast.Sub: "sub",
    ast.Mult: "mul",
    ast.Div: "div",
    ast.FloorDiv: "floordiv",
    ast.Mod: "mod",
    ast.Eq: "eq",
    ast.NotEq: "ne",
    ast.Lt: "lt",
    ast.LtE: "le",
    ast.Gt: "gt",
    ast.GtE: "ge",
}
_STRING = r'"(?:[^"\\]|\\.)*"'
_PLACE = rf"({_STRING}):(\d+)(?::(\d+))?(?: in ({_STRING}))?"
_COMMENT = re.compile(rf"  # at {_PLACE}(?: from {_PLACE})*$")
_MALFORMED = (ValueError, TypeError, KeyError, IndexError, OverflowError)

TEXT_SIZE = Limit(1 << 25, "characters in the text of a kernel", "use loops, or split the kernel")


def parse(text: str, file: str = "<ir>") -> s.Kernel:
    """A kernel from its text. A statement without a location comment gets its own line in `file`."""
    parser = _Parser(text, file)
    try:
        TEXT_SIZE.check(len(text))
        with within_stack(None):
            return parser.kernel(parse_python(text))
    except SyntaxError as error:
        raise IRSyntaxError(error.msg, location=Location(file, error.lineno or 1)) from None
    except MemoryError:  # What Python's parser raises when its own stack is full.
        raise IRSyntaxError("this text nests too deeply", location=Location(file, 1)) from None
    except NpuError as error:
        raise error.at(Location(file, parser.line)) from None
    except _MALFORMED as error:
        raise IRSyntaxError(f"this line is malformed ({error})", location=Location(file, parser.line)) from None


def _expect(value: object, kind: type[T]) -> T:
    if not isinstance(value, kind):
        raise IRSyntaxError(f"expected {kind.__name__}, found {type(value).__name__}")
    return value


def _word(node: ast.expr | None) -> str:
    return _expect(node, ast.Name).id


def _dtype(node: ast.expr | None) -> DType:
    if _word(node) not in _DTYPES:
        raise IRSyntaxError(f"unknown dtype `{_word(node)}`", hint=f"use one of {', '.join(_DTYPES)}")
    return _DTYPES[_word(node)]


def _items(node: ast.expr) -> list[ast.expr]:
    return node.elts if isinstance(node, ast.Tuple | ast.List) else [node]


def _integer(node: ast.expr) -> int:
    return _expect(ast.literal_eval(node), int)


def _keywords(keywords: list[ast.keyword]) -> dict[str, Any]:
    return {str(keyword.arg): ast.literal_eval(keyword.value) for keyword in keywords}


def _user_sync(options: dict[str, Any]) -> s.UserSync | None:
    if options.keys().isdisjoint(("user_sync", "user_barriers", "user_scalar_flags")):
        return None
    if options["version"] < 2:
        raise IRSyntaxError("text of version 1 has no `user_sync` or `user_barriers`", hint="write `version=2`")
    groups = (_expect(group, list) for group in _expect(options.get("user_sync", []), list))
    names = tuple(tuple(_expect(name, str) for name in group) for group in groups)
    pipes = options.get("user_barriers", False)
    if isinstance(pipes, bool):
        pipes = list(Pipe) if pipes else []
    if any(pipe not in list(Pipe) for pipe in _expect(pipes, list)):
        raise IRSyntaxError("`user_barriers` is True or a list of pipes", hint=f"the pipes are {', '.join(Pipe)}")
    return s.UserSync(names, frozenset(map(Pipe, pipes)), _expect(options.get("user_scalar_flags", True), bool))


class _Parser:
    def __init__(self, text: str, file: str) -> None:
        self._lines, self._file = re.split(r"\r\n?|\n", text[: TEXT_SIZE.most]), file
        self._scope: dict[str, object] = dict(_BUILTINS)
        self.line = 1

    def kernel(self, module: ast.Module) -> s.Kernel:
        match module.body:
            case [ast.FunctionDef(decorator_list=[ast.Call(func=level, keywords=keywords)]) as function]:
                options = _keywords(keywords)
            case _:
                raise IRSyntaxError("expected one function under `@logical(version=1)` or `@placed(version=1)`")
        if options.get("version") not in range(1, TEXT_VERSION + 1):
            raise IRSyntaxError(
                f"this text has version {options.get('version')}, and this release reads versions 1 to {TEXT_VERSION}"
            )
        user_sync = _user_sync(options)
        self.line = function.lineno
        params = tuple(map(self._param, function.args.args))
        self._declare_variables(function)
        body = [node for node in function.body if not self._declaration(node)]
        tiling: list[ast.stmt] = []
        workspaces, block_dim = [], e.as_expr(1)
        match body:
            case [ast.With(items=[ast.withitem(ast.Name("host"))], body=host), *body]:
                for node in host:
                    self.line = node.lineno
                    match node:
                        case ast.Assign([ast.Name("block_dim")], value):
                            block_dim = self._expr(value)
                        case ast.Assign([target], ast.Call(ast.Name("workspace"), [_, size])):
                            workspaces.append(s.Workspace(_expect(self._value(target), m.Pointer), self._expr(size)))
                        case _:
                            tiling.append(node)
        steps = tuple(_expect(step, s.Assign) for step in self._block(tiling))
        name, where = str(options.get("name", function.name)), self._location(function)
        launch = block_dim, steps, tuple(workspaces)
        return s.Kernel(name, s.Level(_word(level)), params, self._block(body), *launch, where, user_sync)

    def _param(self, arg: ast.arg) -> m.Pointer | e.Var:
        param: m.Pointer | e.Var
        match arg.annotation:
            case ast.Call(ast.Name("pointer"), [dtype]):
                param = m.Pointer(arg.arg, _dtype(dtype))
            case dtype:
                param = e.Var(arg.arg, _dtype(dtype))
        self._scope[arg.arg] = param
        return param

    def _declare_variables(self, function: ast.FunctionDef) -> None:
        for node in ast.walk(function):
            match node:
                case ast.AnnAssign(ast.Name(name), dtype):
                    self.line = node.lineno
                    self._scope[name] = e.Var(name, _dtype(dtype))
                case ast.Assign([ast.Name(name)], ast.Call(ast.Name("workspace"), [dtype, _])):
                    self.line = node.lineno
                    self._scope[name] = m.Pointer(name, _dtype(dtype))
                case ast.Name(name, ast.Store()):
                    self._scope.setdefault(name, e.Var(name))

    def _declaration(self, node: ast.stmt) -> bool:
        self.line = node.lineno
        match node:
            case ast.Assign([ast.Name(alias)], ast.Call(ast.Name(kind), args, keywords)):
                name = str(_keywords(keywords).get("name", alias))
            case _:
                return isinstance(node, ast.AnnAssign) and node.value is None
        match kind, args:
            case "tensor", [pointer, dtype, shape, strides, *offset] if len(offset) <= 1:
                base = _expect(self._value(pointer), m.Pointer)
                geometry = self._exprs(_items(shape)), self._exprs(_items(strides))
                start = self._expr(offset[0]) if offset else e.ZERO
                order = m.Layout(_keywords(keywords).get("layout", "ND"))
                self._scope[alias] = m.Tensor(base, _dtype(dtype), *geometry, start, order)
            case "buffer", [space, dtype, shape, *at] if len(at) <= 1:
                place = (_expect(self._named(a), m.Buffer) if isinstance(a, ast.Name) else _integer(a) for a in at)
                sizes = tuple(map(_integer, _items(shape)))
                is_value = bool(_keywords(keywords).get("is_value"))
                memory = Space(_word(space))
                self._scope[alias] = m.Buffer(name, _dtype(dtype), sizes, memory, next(place, None), is_value)
            case "register", [dtype]:
                self._scope[alias] = m.Register(name, _dtype(dtype), bool(_keywords(keywords).get("unaligned")))
            case "array", [dtype, length]:
                self._scope[alias] = m.Array(name, _dtype(dtype), _integer(length))
            case "tile", [space, dtype, ast.List([rows, cols]), layout]:
                capacity = _integer(rows), _integer(cols)
                tile_type = m.TileType(Space(_word(space)), _dtype(dtype), *capacity, m.Layout(_word(layout)))
                self._scope[alias] = m.Tile.whole(name, tile_type, 0)
            case _:
                return False
        return True

    def _location(self, node: ast.stmt) -> Location:
        comment = _COMMENT.search(self._lines[node.lineno - 1])
        location = None
        for file, line, column, function in reversed(re.findall(_PLACE, comment[0] if comment else "")):
            name = json.loads(function) if function else ""
            location = Location(json.loads(file), int(line), int(column) if column else None, name, location)
        return location or Location(self._file, node.lineno, node.col_offset)

    def _block(self, nodes: list[ast.stmt]) -> s.Block:
        kept = (node for node in nodes if not isinstance(node, ast.Pass))
        return tuple(replace(self._statement(node), location=self._location(node)) for node in kept)

    def _statement(self, node: ast.stmt) -> s.Statement:
        self.line = node.lineno
        match node:
            case ast.Expr(ast.Call(ast.Name(op), args, keywords)):
                return call(op.removesuffix("_"), *map(self._value, args), **_keywords(keywords))
            case ast.Expr(ast.Call(ast.Attribute(ast.Name("atomic"), op), args)):
                return self._atomic(op, args, None)
            case ast.Assign([ast.Subscript() as target], value) | ast.AugAssign(target, ast.Add(), value):
                place = _expect(self._value(target), m.Element)
                match value:
                    case ast.Call(ast.Attribute(ast.Name("reduce" | "accumulate" as how), op), [value]):
                        base: Any = place.base
                        return s.Reduce(base, place.indices, self._expr(value), op, how == "accumulate")
                return s.Store(
                    place.base, place.indices, self._expr(value), place.mask, isinstance(node, ast.AugAssign)
                )
            case ast.Assign([name], value) | ast.AnnAssign(name, _, ast.expr() as value):
                match value:
                    case ast.Call(ast.Attribute(ast.Name("run"), op), args, keywords):
                        return call(op, *map(self._value, args), result=self._var(name), **_keywords(keywords))
                    case ast.Call(ast.Attribute(ast.Name("atomic"), op), args):
                        return self._atomic(op, args, self._var(name))
                return s.Assign(self._var(name), self._expr(value))
            case ast.For(var, ast.Call(ast.Name("range"), args, keywords), body, []):
                start, stop, step = self._exprs(args) if len(args) == 3 else (*self._exprs(args), e.ONE)
                options = _keywords(keywords)
                stages = _expect(options.get("stages", 1), int)
                private = tuple(_expect(name, str) for name in _expect(options.get("private", []), list))
                return s.For(self._var(var), start, stop, step, self._block(body), stages, private)
            case ast.For(names, ast.Call(ast.Name("parallel"), args), body, []):
                pairs = zip(_items(names), map(_items, args), strict=True)
                axes = tuple(s.Axis(self._var(var), self._expr(size), _integer(most)) for var, (size, most) in pairs)
                return s.Parallel(axes, self._block(body))
            case ast.For(var, ast.Call(ast.Name("threads"), [count], keywords), body, []):
                buffers = (_expect(self._named(name), m.Buffer) for own in keywords for name in _items(own.value))
                return s.Threads(self._var(var), _integer(count), self._block(body), tuple(buffers))
            case ast.With([ast.withitem(ast.Name("all_threads"))], body):
                return s.Barrier(self._block(body))
            case ast.With([ast.withitem(ast.Name("vector_function"))], body):
                return s.VectorFunction(self._block(body))
            case ast.While(condition, body, []):
                return s.While(self._expr(condition), self._block(body))
            case ast.If(condition, body, otherwise):
                return s.If(self._expr(condition), self._block(body), self._block(otherwise))
            case ast.With([ast.withitem(unit)], body):
                return s.Section(Unit(_word(unit)), self._block(body))
            case ast.Break():
                return s.Break()
            case ast.Continue():
                return s.Continue()
            case ast.Return(None):
                return s.Return()
        raise IRSyntaxError("this is not a statement of the IR")

    def _atomic(self, op: str, args: list[ast.expr], result: e.Var | None) -> s.Atomic:
        target, value = self._exprs(args)
        place = _expect(target, m.Element)
        if isinstance(place.base, m.Array):
            raise IRSyntaxError("an atomic works on a tensor or a buffer")
        return s.Atomic(op.removesuffix("_"), place.base, place.indices, value, place.mask, result)

    def _var(self, node: ast.expr) -> e.Var:
        return _expect(self._value(node), e.Var)

    def _expr(self, node: ast.expr) -> e.Expr:
        return _expect(self._value(node), e.Expr)

    def _condition(self, node: ast.expr) -> e.Expr:
        if not (value := self._expr(node)).dtype.is_bool:
            raise IRSyntaxError(f"`{ast.unparse(node)}` is {value.dtype}, and `and`, `or` and `not` take bools")
        return value

    def _exprs(self, nodes: list[ast.expr]) -> tuple[e.Expr, ...]:
        return tuple(map(self._expr, nodes))

    def _named(self, node: ast.expr) -> Any:
        if _word(node) not in self._scope:
            raise IRSyntaxError(f"`{_word(node)}` is not defined")
        return self._scope[_word(node)]

    def _indexable(self, node: ast.expr) -> m.Indexable:
        base = self._named(node)
        if not isinstance(base, m.Tensor | m.Buffer | m.Array):
            raise IRSyntaxError(f"`{_word(node)}` has no elements")
        return base

    def _value(self, node: ast.expr) -> Any:
        match node:
            case ast.Constant(None):
                return None
            case ast.Constant(int() | float()) | ast.UnaryOp(ast.USub(), ast.Constant()):
                return e.as_expr(ast.literal_eval(node))
            case ast.Name():
                named = self._named(node)
                return m.View.of(named) if isinstance(named, m.Tensor | m.Buffer) else named
            case ast.BinOp(left, operator, right):
                return e.apply(_OPERATORS[type(operator)], self._expr(left), self._expr(right))
            case ast.BoolOp(joiner, parts):
                op = "and" if isinstance(joiner, ast.And) else "or"
                return functools.reduce(functools.partial(e.apply, op), map(self._condition, parts))
            case ast.UnaryOp(ast.Not(), condition):
                return e.apply("not", self._condition(condition))
            case ast.Compare(left, [comparison], [right]):
                return e.apply(_OPERATORS[type(comparison)], self._expr(left), self._expr(right))
            case ast.Subscript(ast.Call(ast.Attribute(base, "where"), [mask]), indices):
                return m.Element(self._indexable(base), self._exprs(_items(indices)), self._expr(mask))
            case ast.Subscript(base, indices):
                return m.Element(self._indexable(base), self._exprs(_items(indices)))
            case ast.Call(ast.Attribute(source, "along"), [axis]):
                if not isinstance(window := self._value(source), m.Window):
                    raise IRSyntaxError("only a tile or a view can be repeated along an axis")
                return m.Broadcast(window, _integer(axis))
            case ast.Call(ast.Attribute(start, "window"), dims):
                return self._view(_expect(self._value(start), m.Element), dims)
            case ast.Call(ast.Attribute(name, "at"), [address, *shape], keywords):
                tile = _expect(self._named(name), m.Tile)
                fields: dict[str, Any] = {
                    str(k.arg): _integer(k.value) if k.arg == "subblock" else self._expr(k.value) for k in keywords
                }
                tile = replace(tile, address=self._expr(address), **fields)
                return tile.with_shape(*self._exprs(shape)) if shape else tile
            case ast.Call(ast.Name("cast" | "bitcast" as op), [value, dtype]):
                return (e.cast if op == "cast" else e.bitcast)(self._expr(value), _dtype(dtype))
            case ast.Call(ast.Name(label), [literal]) if label in _DTYPES:
                dtype_of_literal = _DTYPES[label]
                return e.const((float if dtype_of_literal.is_float else int)(ast.unparse(literal)), dtype_of_literal)
            case ast.Call(ast.Name(op), args):
                return e.apply(op.removesuffix("_"), *self._exprs(args))
        raise IRSyntaxError(f"`{ast.unparse(node)}` is not a value of the IR")

    def _view(self, start: m.Element, dims: list[ast.expr]) -> m.View:
        if isinstance(start.base, m.Array):
            raise IRSyntaxError("an array has no windows")
        if not any(isinstance(dim, ast.Tuple) for dim in dims):
            return m.View.of(start.base, start.indices, self._exprs(dims))
        parsed = []
        for size, axis, *step in map(_items, dims):
            along = None if ast.literal_eval(axis) is None else _integer(axis)
            parsed.append(m.Dim(self._expr(size), along, *self._exprs(step)))
        return m.View(start.base, start.indices, tuple(parsed))
