"""Loads, stores and atomics, through blocks of pointers and through block pointers."""

from __future__ import annotations

import dataclasses
import functools
import math
from collections.abc import Iterator

from npu_core import ir
from npu_core.chips import Arch
from npu_core.ndarrays import memory
from npu_core.ndarrays.checks import require
from npu_core.ndarrays.linear import all_of
from npu_core.ndarrays.value import AXES, NdArray
from npu_core.tracing.values import Value, describe
from npu_triton import dtypes
from npu_triton.arithmetic import choice
from npu_triton.builtins.arguments import known_integer, require_choice, spread
from npu_triton.builtins.shapes import broadcast_together, shape_error
from npu_triton.conversion import cast, constant, to_tensor
from npu_triton.errors import CompilationError, UnsupportedLanguageConstruct
from npu_triton.values import NOWHERE, BlockPointer, Builtin, Emitter, Tensor, method

_ONLY_ON_THE_950 = (dtypes.uint16, dtypes.uint32, dtypes.uint64)


@method
def load(
    out: Emitter,
    pointer: Value,
    mask: Value = None,
    other: Value = None,
    boundary_check: Value = (),
    padding_option: Value = "",
    cache_modifier: Value = "",
    eviction_policy: Value = "",
    volatile: Value = False,
    care_padding: Value = True,
) -> Tensor:
    """A masked element is `other`, or zero without one."""
    _note_cache_options(out, cache_modifier, volatile)
    if isinstance(pointer, BlockPointer):
        if mask is not None or other is not None:
            raise CompilationError("a block pointer takes no `mask` or `other`", hint="use `boundary_check`")
        require_choice(
            padding_option, "padding_option", "", "zero", *(["nan"] if pointer.element_type.is_floating() else [])
        )
        pointer, mask = elements_of(out, pointer, boundary_check)
        other = math.nan if padding_option == "nan" else None
    elif boundary_check not in ((), None) or padding_option or (mask is None and other is not None):
        hint = "`other` needs a `mask`, and `boundary_check` and `padding_option` need a block pointer"
        raise CompilationError("these arguments of `load` do not go together", hint=hint)
    pointers, dtype = _pointers(out, pointer)
    fill = constant(out, 0, dtype) if other is None else cast(out, other, dtype)
    if not pointers.shape and (_mask(out, mask).shape or fill.shape):
        raise shape_error(
            "one pointer cannot be loaded with a block as `mask` or `other`", "add offsets to the pointer"
        )
    pointers, test, fill = broadcast_together(pointers, _mask(out, mask), fill)
    scalar = ir.const(0, fill.array.dtype) if fill.array.axes else out.scalar(fill.array.element)
    result: Tensor | None = None
    for places in _places(out, pointers, test):
        loaded = Tensor(dtype, memory.load(out, places, scalar))
        result = loaded if result is None else choice(out, Tensor.of(places.mask), loaded, result)
    assert result is not None and isinstance(pointers.dtype, dtypes.pointer_type)
    result = choice(out, test, result, fill) if fill.array.axes else result
    return dataclasses.replace(result, was_bool=pointers.dtype.element_ty.is_bool())


@method
def store(
    out: Emitter,
    pointer: Value,
    value: Value,
    mask: Value = None,
    boundary_check: Value = (),
    cache_modifier: Value = "",
    eviction_policy: Value = "",
) -> None:
    _note_cache_options(out, cache_modifier, False)
    if isinstance(pointer, BlockPointer):
        given = to_tensor(out, value)
        if mask is not None:
            raise CompilationError("a block pointer takes no `mask`", hint="use `boundary_check`")
        if given.shape not in ((), pointer.block_shape) or given.dtype != pointer.element_type:
            wanted = f"{list(pointer.block_shape)} of {pointer.element_type}"
            message = f"a block pointer to {wanted} cannot take {given.describe()}"
            raise CompilationError(message, hint="it converts nothing: use `.to(pointer.dtype.element_ty)`")
        pointer, mask = elements_of(out, pointer, boundary_check)
    elif boundary_check not in ((), None):
        raise CompilationError("`boundary_check` needs a block pointer", hint="use a `mask`")
    pointers, values, test = _written(out, pointer, value, mask)
    for places in _places(out, pointers, test):
        memory.store(out, places, values.array)


def _atomic(name: str, kind: str) -> Builtin:
    def lower(
        out: Emitter, pointer: Value, val: Value, mask: Value = None, sem: Value = None, scope: Value = None
    ) -> Value:
        return update(out, kind, *_written(out, pointer, val, mask), sem=sem, scope=scope)

    return method(lower, f"atomic_{name}")


atomic_add, atomic_max, atomic_min = (_atomic(name, name) for name in ("add", "max", "min"))
atomic_and, atomic_or, atomic_xor = (_atomic(name, name) for name in ("and", "or", "xor"))
atomic_xchg = _atomic("xchg", "exchange")


@method
def atomic_cas(out: Emitter, pointer: Value, cmp: Value, val: Value, sem: Value = None, scope: Value = None) -> Value:
    pointers, values, test = _written(out, pointer, val, None)
    return update(out, "compare_exchange", pointers, values, test, _written(out, pointer, cmp, None)[1], sem, scope)


def update(
    out: Emitter,
    kind: str,
    pointers: Tensor,
    values: Tensor,
    mask: Tensor,
    expected: Tensor | None = None,
    sem: Value = None,
    scope: Value = None,
) -> Tensor | None:
    """An atomic of some kind. Its result is what the elements held."""
    require_choice(sem, "sem", None, "acq_rel", "acquire", "release", "relaxed")
    require_choice(scope, "scope", None, "gpu", "cta", "sys")
    if values.dtype.is_fp8() or (kind in ("and", "or", "xor") and not values.dtype.is_int()):
        raise CompilationError(f"there is no atomic `{kind}` of {values.dtype}", kind="WRONG_DTYPE")
    out.unfoldable = "atomics"
    result = None
    for places in _places(out, pointers, mask):
        if kind == "add" and not out.is_result_used and memory.has_atomic_transfer(values.array.dtype):
            memory.store(out, places, values.array, atomic=True)
            continue
        held = Tensor(
            values.dtype, memory.update(out, kind, places, values.array, expected.array if expected else None)
        )
        result = held if result is None else choice(out, Tensor.of(places.mask), held, result)
    return result


def elements_of(out: Emitter, window: BlockPointer, checked_axes: Value) -> tuple[Tensor, Tensor]:
    """The pointers of a window, and the mask of those that lie within its tensor along some axes."""
    shape, axes = (
        window.block_shape,
        [known_integer(axis, "each axis") for axis in spread((() if checked_axes is None else checked_axes,))],
    )
    if len({*axes} & {*range(len(shape))}) < len(axes):
        raise shape_error(f"`boundary_check` cannot be {axes} for a block of {list(shape)}")

    def scalars(tensors: tuple[Tensor, ...]) -> list[ir.Expr]:
        return [out.let("window", ir.cast(out.scalar(tensor.array.element), ir.INDEX)) for tensor in tensors]

    indices = [start + axis for start, axis in zip(scalars(window.offsets), AXES, strict=False)]
    terms = (index * stride for index, stride in zip(indices, scalars(window.strides), strict=True))
    offsets, sizes = NdArray.of(shape, sum(terms, scalars((window.base,))[0])), scalars(window.shape)
    tests = [test for at in axes for test in (ir.apply("ge", indices[at], 0), ir.apply("lt", indices[at], sizes[at]))]
    pointers = window.base.rearranged(lambda array: array.broadcast_to(shape))
    return dataclasses.replace(pointers, array=offsets), Tensor.of(NdArray.of(shape, all_of(tests)))


def _note_cache_options(out: Emitter, cache_modifier: Value, volatile: Value) -> None:
    require_choice(cache_modifier, "cache_modifier", "", None, ".ca", ".cg", ".cv", ".wb", ".cs", ".wt")
    if cache_modifier or volatile:
        out.unfoldable = "a volatile load" if volatile else "a cache modifier"


def _pointers(out: Emitter, value: Value) -> tuple[Tensor, dtypes.dtype]:
    """The pointers, and the type that they load and store. For bools that is int8."""
    if not isinstance(value, Tensor) or not isinstance(value.dtype, dtypes.pointer_type):
        hint = "pass a tensor for it, and not a number or None"
        raise CompilationError(f"a pointer is needed here, not {describe(value)}", hint=hint, kind="WRONG_DTYPE")
    dtype = value.dtype.element_ty
    if out.chip.arch is Arch.A3 and dtype in _ONLY_ON_THE_950:
        hint = f"view the tensor as {dtype.name[1:]}"
        raise UnsupportedLanguageConstruct(f"the {out.chip.name} has no {dtype}", hint=hint, kind="WRONG_DTYPE")
    return value, dtypes.int8 if dtype.is_bool() else dtype


def _mask(out: Emitter, value: Value) -> Tensor:
    mask = to_tensor(out, True if value is None else value)
    if not (mask.dtype.is_bool() or mask.dtype.is_int8()):
        raise CompilationError(f"a mask cannot be {mask.describe()}", hint="compare it with zero", kind="WRONG_DTYPE")
    return cast(out, mask, dtypes.int1)


def _written(out: Emitter, pointer: Value, value: Value, mask: Value) -> tuple[Tensor, Tensor, Tensor]:
    pointers, dtype = _pointers(out, pointer)
    spread_out, values, test = broadcast_together(pointers, cast(out, value, dtype), _mask(out, mask))
    if spread_out.shape != pointers.shape:
        message = (
            f"the pointers have the shape {list(pointers.shape)}, but the value or the mask needs {list(values.shape)}"
        )
        raise shape_error(message, "give each element a pointer of its own")
    return pointers, values, test


def _places(out: Emitter, pointers: Tensor, mask: Tensor) -> Iterator[memory.Places]:
    """The access, in one part for each argument if its pointers may lead into several at once."""
    held, origin = out.held_as(_pointers(out, pointers)[1]), pointers.origin
    assert origin is not None
    lines = {index: out.arguments[index].line_of(held) for index in sorted(pointers.origins - {NOWHERE})}
    if NOWHERE in pointers.origins:
        is_fine = out.apply(
            lambda at, on: ir.apply("or", ir.apply("ne", at, NOWHERE), ir.apply("not", on)), origin, mask.array
        )
        require(out, is_fine, "this pointer was made from an integer that is the address of no tensor on the npu")
    always = ir.as_expr(True)
    if len(lines) == 1:
        yield memory.Places([(always, line) for line in lines.values()], pointers.array, mask.array)
    elif not origin.axes:
        # With a mask that is clear throughout, the pointer may lead nowhere. The first tensor then serves.
        chosen = out.let("origin", ir.maximum(out.scalar(origin.element), min(lines)))
        yield memory.Places(
            [(ir.apply("eq", chosen, index), line) for index, line in lines.items()], pointers.array, mask.array
        )
    else:
        for index, line in lines.items():
            test = out.apply(functools.partial(_is_in_use, index), origin, mask.array)
            yield memory.Places([(always, line)], pointers.array, test)


def _is_in_use(index: int, origin: ir.Expr, mask: ir.Expr) -> ir.Expr:
    return ir.apply("and", ir.apply("eq", origin, index), mask)
