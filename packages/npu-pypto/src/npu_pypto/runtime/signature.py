"""Reads a kernel's annotations."""

from __future__ import annotations

import dataclasses
import numbers
from collections.abc import Mapping
from types import FunctionType
from typing import Any

from npu_core.diagnostics import Location
from npu_core.errors import NpuError
from npu_core.tracing.constants import in_python
from npu_core.tracing.refusals import TraceError
from npu_core.tracing.source import Definition
from npu_pypto.datatypes import DataType, require_scalars, to_ir
from npu_pypto.errors import LayoutError, SignatureError
from npu_pypto.runtime.parameters import Parameter, PointerParameter, ScalarParameter, TensorParameter, TilingParameter
from npu_pypto.runtime.tiling_data import layout_of
from npu_pypto.tracing.language import PyPTO
from npu_pypto.values import parameter_types as annotated
from npu_pypto.values.enums import TensorLayout

_SURE_SIGNS = frozenset({"section_vector", "section_cube", "get_block_idx", "make_tile", "make_tile_group", "printf"})


def parse_parameters(source: Definition, names: Mapping[str, Any]) -> tuple[Parameter, ...]:
    """A kernel's parameters. Annotations that were left as text are evaluated among `names`."""
    listed, parameters = source.node.args, []
    for extra in filter(None, (listed.vararg, listed.kwarg)):
        hint = "name and annotate each parameter"
        raise SignatureError("a kernel cannot take `*` or `**` parameters", hint=hint, location=source.locate(extra))
    for position, node in enumerate((*listed.posonlyargs, *listed.args, *listed.kwonlyargs)):
        annotation = source.function.__annotations__.get(node.arg)
        try:
            if isinstance(annotation, str):
                annotation = in_python(eval, annotation, {}, names)
            parameters.append(_parse(node.arg, position, source.locate(node), annotation))
        except TraceError as refusal:
            raise PyPTO.error(refusal).at(source.locate(node)) from None
        except NpuError as error:
            error.at(source.locate(node))
            raise
    return tuple(parameters)


def _parse(name: str, position: int, location: Location, annotation: object) -> Parameter:
    match annotation:
        case DataType():
            return ScalarParameter(name, position, location, require_scalars(to_ir(annotation)))
        case annotated.Ptr(dtype):
            return PointerParameter(name, position, location, to_ir(dtype))
        case annotated.Tensor(shape, dtype, layout):
            open_ended = isinstance(shape, list | tuple) and bool(shape) and shape[-1] is ...
            if layout not in (None, TensorLayout.ND, TensorLayout.NZ):
                raise LayoutError(
                    f"a tensor cannot have the layout {layout!r}",
                    hint="use pl.ND or pl.NZ, and transpose with `order=[1, 0]` in pl.load",
                )
            sizes = _sizes(name, shape[:-1] if open_ended else shape)
            if layout is TensorLayout.NZ and len(sizes) < 2:
                raise LayoutError(f"`{name}` is NZ, so it needs rows and columns", hint="list at least two sizes")
            return TensorParameter(name, position, location, to_ir(dtype), sizes, open_ended, layout or TensorLayout.ND)
        case type() if dataclasses.is_dataclass(annotation) and annotation not in (annotated.Ptr, annotated.Tensor):
            return TilingParameter(name, position, location, layout_of(annotation))
    raise SignatureError(
        f"the parameter `{name}` needs an annotation" + ("" if annotation is None else f" other than {annotation!r}"),
        hint="use pl.Tensor[shape, dtype], pl.Ptr[dtype], a type such as pl.DT_INT32, or a TilingData dataclass",
    )


def _sizes(name: str, shape: Any) -> tuple[int | annotated.Size, ...]:
    def allowed(size: object) -> bool:
        return isinstance(size, annotated.Size) or (isinstance(size, numbers.Integral) and int(size) > 0)

    if not isinstance(shape, list | tuple) or not all(map(allowed, shape)):
        raise SignatureError(
            f"`{name}` cannot have the shape {shape!r}",
            hint="list positive numbers, pl.DYNAMIC and pl.STATIC; `...` may come last",
        )
    return tuple(size if isinstance(size, annotated.Size) else int(size) for size in shape)


def is_kernel(function: FunctionType) -> bool:
    """Whether it is certainly one. Scripts also put `pl.jit` on host functions, such as their tests."""

    def is_kernel_annotation(annotation: object) -> bool:
        if isinstance(annotation, str):
            return any(mark in annotation for mark in ("Tensor[", "Ptr[", "DT_"))
        return isinstance(annotation, annotated.Tensor | annotated.Ptr | DataType)

    uses_the_language = not _SURE_SIGNS.isdisjoint(function.__code__.co_names)
    return uses_the_language or any(
        is_kernel_annotation(kind) for name, kind in function.__annotations__.items() if name != "return"
    )
