"""Reads a whole kernel, in either style: its parameters, its body and what it returns."""

from __future__ import annotations

import ast
from collections.abc import Callable, Mapping
from typing import Any, TypeGuard

from npu_core.errors import LaunchError
from npu_tilelang_migrate import model as m
from npu_tilelang_migrate.errors import TileLangError
from npu_tilelang_migrate.model.equations import solve
from npu_tilelang_migrate.model.expressions import WIDENS_INTEGERS
from npu_tilelang_migrate.reader.calls import Returned
from npu_tilelang_migrate.reader.constructs import TensorArgument, TensorType
from npu_tilelang_migrate.reader.grammar import GRAMMARS
from npu_tilelang_migrate.reader.names import READER
from npu_tilelang_migrate.reader.source import Source
from npu_tilelang_migrate.reader.statements import OnError, Reader, Restart


def read(
    source: Source,
    dialect: str,
    arguments: Mapping[str, Any] | None = None,
    constants: Mapping[str, Any] | None = None,
    on_error: OnError | None = None,
    make_reader: Callable[..., KernelReader] | None = None,
) -> m.Kernel:
    """The model of a `T.prim_func` or, given `arguments`, of a function in the eager style.

    `arguments` are its compile-time values and `TensorArgument`s; one that is missing takes its default, or is
    unknown. `constants` are values for `T.const`. With `on_error`, a statement that cannot be read is reported
    and left out, and reading goes on.
    """
    while True:
        reader = (make_reader or KernelReader)(source, dialect, constants or {}, on_error)
        try:
            return reader.kernel(arguments)
        except Restart:
            constants = reader.constants


class KernelReader(Reader):
    def kernel(self, arguments: Mapping[str, Any] | None) -> m.Kernel:
        token, widening = READER.set(self), WIDENS_INTEGERS.set(GRAMMARS[self.dialect].widens_integers)
        try:
            return self._kernel(arguments)
        finally:
            READER.reset(token)
            WIDENS_INTEGERS.reset(widening)

    def _kernel(self, arguments: Mapping[str, Any] | None) -> m.Kernel:
        node = self.source.node
        self._sizes: list[tuple[m.Scalar, int]] = []
        """The sizes and strides of the declared tensors, each with that of the argument."""
        self._params: dict[str, m.Buffer | m.Var | None] = {}
        for argument in (*node.args.posonlyargs, *node.args.args, *node.args.kwonlyargs):
            self._params[argument.arg] = None
            with self.reading(argument):
                self._parameter(argument, arguments)
        returns = None
        try:
            self.run(node.body)
        except Returned as returned:
            returns = tuple(returned.value) if isinstance(returned.value, list) else returned.value
        body = tuple(self.body)
        allocated = tuple(made.buffer for made in m.find(body, m.Allocate) if made.buffer.scope == "global")
        params = tuple(param for param in self._params.values() if param is not None)
        return m.Kernel(
            node.name, self.dialect, params, body, allocated, returns, self.source.location, node, self.attributes
        )

    def _parameter(self, argument: ast.arg, arguments: Mapping[str, Any] | None) -> None:
        name = argument.arg
        self.scope[name] = m.Unknown(name)
        if arguments is not None:
            default = self.signature().parameters[name].default
            if name in arguments or default is not self.signature().empty:
                self.scope[name] = arguments.get(name, default)
        annotation = self.source.annotations.get(name)
        if annotation is None:
            annotation = self.value(argument.annotation)
        if isinstance(annotation, TensorType | m.DType):
            self.declare(name, annotation)
        elif arguments is None and not isinstance(annotation, m.Unknown):
            if annotation not in (int, float, bool):
                raise TileLangError(
                    f"the parameter `{name}` has no type", hint="use `T.Tensor(shape, dtype)` or a dtype"
                )
            self.declare(name, m.DType(annotation))

    def declare(self, name: str, annotation: TensorType | m.DType) -> None:
        if name not in self._params or self.caller is not None:
            return
        given = self.scope[name]
        if given is None:
            return
        if isinstance(annotation, m.DType):
            self.scope[name] = self._params[name] = m.Var(name, annotation, m.Role.PARAMETER)
            return
        if isinstance(given, TensorArgument):
            self._solve(name, annotation, given)
        shape, dtype, strides = annotation.shape, annotation.dtype, annotation.strides
        buffer = m.Buffer(name, shape, dtype, "global", strides, location=self.location, node=self.node)
        self.scope[name] = self._params[name] = buffer

    def _solve(self, name: str, annotation: TensorType, given: TensorArgument) -> None:
        if len(given.shape) != len(annotation.shape):
            raise LaunchError(f"`{name}` must have {len(annotation.shape)} axes, but has the shape {list(given.shape)}")
        given = given.seen_as(annotation.dtype)
        declared = (*annotation.shape, *(annotation.strides or ()))
        self._sizes += zip(declared, (*given.shape, *given.strides), strict=False)
        self._learn({size.name: value for size, value in self._sizes if _is_constant(size)})

    def settle_constants(self) -> None:
        """A constant that is no size by itself is worked out from one such as `N // 2`."""
        for size, actual in self._sizes:
            for constant in filter(_is_constant, _variables(size)):
                if (value := solve(size, constant, actual)) is not None:
                    self._learn({constant.name: value})

    def _learn(self, found: Mapping[str, int]) -> None:
        if found.keys() - self.constants.keys():
            self.constants |= found
            raise Restart

    def bind_pointer(self, pointer: m.Var, annotation: TensorType) -> m.Buffer:
        """A parameter that is a `T.ptr` becomes the tensor that the kernel lays over it."""
        if self._params.get(pointer.name) is not pointer:
            raise TileLangError(f"`{pointer}` has a tensor already", hint="use `T.view` of that", kind="UNSUPPORTED")
        shape, dtype, strides = annotation.shape, annotation.dtype, annotation.strides
        buffer = m.Buffer(pointer.name, shape, dtype, "global", strides, location=self.location, node=self.node)
        self._params[pointer.name] = buffer
        return buffer


def _is_constant(size: object) -> TypeGuard[m.Var]:
    return isinstance(size, m.Var) and size.role is m.Role.CONSTANT


def _variables(size: m.Scalar) -> list[m.Var]:
    """The variables in a size, through the names that stand for parts of it."""
    return [leaf for var in m.find(size, m.Var) for leaf in ([var] if var.value is None else _variables(var.value))]
