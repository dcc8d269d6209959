"""The names with which every dialect declares parameters, allocates, loops and launches."""

from __future__ import annotations

import functools
import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from npu_tilelang_migrate import limits
from npu_tilelang_migrate import model as m
from npu_tilelang_migrate.errors import TileLangError
from npu_tilelang_migrate.model.buffers import VectorBuffer
from npu_tilelang_migrate.reader.constructs import Grid, Iteration, Reference, TensorType, WithBlock, as_dtype, as_shape
from npu_tilelang_migrate.reader.names import Vocabulary, reader
from npu_tilelang_migrate.reader.source import macro, prim_func

NAMES = Vocabulary(macro=macro, prim_func=prim_func, Ref=Reference, dtype=m.DType)

_TENSOR_HINTS = ("scope", "align", "offset_factor")


@dataclass(frozen=True)
class TensorMaker:
    """`T.Tensor`, which is called or subscripted."""

    name: str

    def __call__(
        self, shape: Any, dtype: Any = "float32", data: Any = None, *, strides: Any = None, **options: Any
    ) -> Any:
        """With the `data` of a buffer, it is a view of that buffer. Otherwise it is a `TensorType`."""
        if isinstance(data, m.Buffer) and strides is None and not options:
            return view(data, shape, dtype)
        options["data"] = data
        for keyword, value in options.items():
            if keyword not in _TENSOR_HINTS and value is not None and m.static(value) != 0:
                message = f"the keyword `{keyword}` of `T.{self.name}` may move its elements, and has no meaning here"
                raise TileLangError(message, hint="take it out, and pass a slice of the tensor", kind="UNSUPPORTED")
        steps = None if strides is None else as_shape(strides)
        is_table = isinstance(dtype, str) and dtype == "handle"  # Torch holds addresses as int64.
        return TensorType(as_shape(shape), m.INT64 if is_table else as_dtype(dtype), steps)

    def __getitem__(self, key: Any) -> TensorType:
        has_dtype = isinstance(key, tuple) and len(key) == 2 and not isinstance(key[1], int | m.Var | m.Op)
        made: TensorType = self(*key) if has_dtype else self(key)
        return made


NAMES.update(
    {name: TensorMaker(name) for name in ("Tensor", "Buffer", "SharedBuffer", "FragmentBuffer", "LocalBuffer")}
)


class StridedTensorMaker(TensorMaker):
    def __call__(self, shape: Any, strides: Any, dtype: Any = "float32", **options: Any) -> TensorType:  # type: ignore[override]
        made: TensorType = super().__call__(shape, dtype, strides=strides, **options)
        if len(made.shape) != len(made.strides or ()) and m.is_known([shape, strides]):
            raise TileLangError(f"a tensor of {len(made.shape)} axes needs as many strides", kind="WRONG_SHAPE")
        return made

    def __getitem__(self, key: Any) -> TensorType:
        if not isinstance(key, tuple) or len(key) not in (2, 3):
            raise TileLangError("`T.StridedTensor` takes a shape, strides and a dtype", kind="BAD_ARGUMENTS")
        return self(*key)


NAMES.update(StridedTensor=StridedTensorMaker("StridedTensor"), ptr=m.DType("handle"))


def _each(names: str, make: Any) -> Any:
    made = tuple(map(make, re.split(r"[,\s]+", names.strip(", "))))
    return made if len(made) > 1 else made[0]


@NAMES.function("symbolic", "dynamic")
def symbolic(name: str, dtype: Any = "int32") -> Any:
    return _each(name, lambda one: m.Var(one, m.DType(dtype), m.Role.SYMBOL))


@NAMES.function()
def const(name: str, dtype: Any = "int32") -> Any:
    return _each(name, lambda one: reader().constants.get(one, m.Var(one, m.DType(dtype), m.Role.CONSTANT)))


def allocate(scope: str, shape: Any, dtype: Any) -> m.Buffer:
    """A new buffer, which takes the name that it is assigned to."""
    current, sizes, kind = reader(), as_shape(shape), as_dtype(dtype)
    make: type[m.Buffer] = m.Buffer
    if kind.lanes > 1 and scope not in ("global", "var"):
        make, sizes, kind = VectorBuffer, (*sizes, kind.lanes), kind.element
    buffer = make("", sizes, kind, scope, location=current.location, node=current.node)
    current.emit(m.Allocate(buffer))
    return buffer


def _allocate_in(kind: str, /, shape: Any, dtype: Any, scope: Any = None) -> m.Buffer:
    return allocate(kind, shape, dtype)


def allocators(*scopes: str) -> dict[str, Any]:
    return {f"alloc_{scope}": functools.partial(_allocate_in, scope) for scope in scopes}


NAMES.update(allocators("shared", "fragment", "local"))


@NAMES.function()
def empty(*shape: Any, dtype: Any = None) -> m.Buffer:
    may_end_in_dtype = dtype is None and len(shape) > 1
    if may_end_in_dtype and not m.is_scalar(shape[0] if isinstance(shape[-1], m.Unknown) else shape[-1]):
        shape, dtype = shape[:-1], shape[-1]
    return allocate("global", shape[0] if len(shape) == 1 else shape, "float32" if dtype is None else dtype)


@NAMES.function()
def alloc_var(dtype: Any, *given: Any, init: Any = None, scope: str = "") -> Reference:
    init = next((value for value in given if not isinstance(value, str)), init)
    element = m.Load(allocate("var", 1, dtype), (0,))
    if init is not None:
        reader().emit(m.Store(element, m.scalar(init)))
    return Reference(element)


def view(src: m.Buffer, shape: Any = None, dtype: Any = None) -> m.Buffer:
    if not isinstance(src, m.Buffer) or src.strides is not None:
        raise TileLangError(f"`{src}` is not a whole, contiguous buffer, so it cannot be seen in another shape")
    sizes, kind = src.shape if shape is None else as_shape(shape), as_dtype(dtype or src.dtype)
    before, after = m.static(math.prod(src.shape) * src.dtype.bits), m.static(math.prod(sizes) * kind.bits)
    if None not in (before, after) and before != after:
        raise TileLangError(f"`{src}` has {before} bits, and this view of it {after}", kind="WRONG_SHAPE")
    current = reader()
    return m.Buffer("", sizes, kind, src.scope, None, src.storage, current.location, current.node)


@NAMES.function("Kernel")
def kernel(*blocks: Any, **options: Any) -> Grid:
    return Grid(as_shape(blocks), max(len(blocks), 2 if options.get("is_npu") else 0), options)


def counted(kind: str, start: Any, stop: Any = None, step: Any = None, **options: Any) -> Iteration:
    bounds = (0, start) if stop is None else (start, stop)
    first, last, stride = as_shape((*bounds, 1 if step is None else step))
    return Iteration(kind, ((first, last, stride),), options)


def nested(kind: str, *extents: Any, **options: Any) -> Iteration:
    if not extents:
        raise TileLangError(f"`T.{kind}` needs at least one extent")
    return Iteration(kind, tuple((0, extent, 1) for extent in as_shape(extents)), options)


NAMES.update({kind: functools.partial(counted, kind) for kind in ("serial", "unroll", "vectorized")})
NAMES.update(Serial=NAMES["serial"], Unroll=NAMES["unroll"], Vectorized=NAMES["vectorized"])
NAMES.update(Parallel=functools.partial(nested, "Parallel"), grid=functools.partial(nested, "serial"))


@NAMES.function("Pipelined")
def pipelined(start: Any, stop: Any = None, num_stages: int = 0, **options: Any) -> Iteration:
    return counted("Pipelined", start, stop, num_stages=num_stages, **options)


@NAMES.function()
def thread_binding(start: Any, stop: Any = None, thread: str | None = None, **options: Any) -> Iteration:
    if isinstance(stop, str):
        stop, thread = None, stop
    return counted("thread_binding", start, stop, thread=thread, **options)


@NAMES.function()
def index_to_coordinates(index: Any, shape: Sequence[Any]) -> list[Any]:
    limits.AXES.check(len(shape))
    return [index // math.prod(shape[axis + 1 :]) % size for axis, size in enumerate(shape)]


@NAMES.function("Persistent")
def persistent(domain: Sequence[Any], wave_size: Any, index: Any, group_size: Any = 8) -> Iteration:
    """Tiles are dealt out row by row. The GPU dialect has its own, which groups them."""
    limits.AXES.check(len(domain))

    def coordinates(tile: m.Var) -> Any:
        return tile if len(domain) == 1 else index_to_coordinates(tile, domain)

    return Iteration("serial", ((m.scalar(index), math.prod(domain), m.scalar(wave_size)),), targets=coordinates)


@NAMES.function()
def loop_break() -> None:
    reader().emit(m.Jump("break"))


NAMES.update(If=lambda condition: WithBlock("If", {"condition": m.scalar(condition)}))
NAMES.update(Then=lambda: WithBlock("Then"), Else=lambda: WithBlock("Else"))


@NAMES.function()
def func_attr(attrs: Any) -> None:
    reader().attributes.update(attrs if isinstance(attrs, dict) else {})


@NAMES.function("evaluate", "block_attr", "use_swizzle", "annotate_layout", "assume", "reads", "writes")
def hint(*args: Any, **kwargs: Any) -> None:
    """These guide a compiler's choices, and change no result. The GPU dialect declares anew those that can."""
