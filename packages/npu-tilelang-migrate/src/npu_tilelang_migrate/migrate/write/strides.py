"""npuir has no strided tensors and no pointers. A port declares dense tensors, and copies those that have gaps."""

from __future__ import annotations

import ast
from collections.abc import Iterator

from npu_tilelang_migrate import model as m
from npu_tilelang_migrate.host import SourceFile
from npu_tilelang_migrate.lint.edits import Edit, source_of, start_of
from npu_tilelang_migrate.migrate.errors import Refusal
from npu_tilelang_migrate.migrate.read.interface import written_by
from npu_tilelang_migrate.migrate.read.site import Site
from npu_tilelang_migrate.migrate.symbolic.printer import Printer
from npu_tilelang_migrate.migrate.transform.nodes import written_out
from npu_tilelang_migrate.migrate.transform.storage import held_tensor
from npu_tilelang_migrate.migrate.write import held_dtypes
from npu_tilelang_migrate.migrate.write.held_dtypes import is_held_otherwise
from npu_tilelang_migrate.reader.source import last_name

NAME = "DenseCopies"
DEFINITION = f'''\
class {NAME}:
    """Wraps a kernel or its factory. npuir has no strides, so the arguments at these positions go in without gaps."""

    def __init__(self, read=(), written=(), wrapped=None):
        self.read, self.written, self.__wrapped__ = read, written, wrapped

    def __getattr__(self, name):
        return getattr(self.__getattribute__("__wrapped__"), name)

    def __get__(self, owner, kind=None):
        return {NAME}(self.read, self.written, self.__wrapped__.__get__(owner, kind))

    def __call__(self, *args, **kwargs):
        if not hasattr(self, "param_info"):
            made = args[0] if self.__wrapped__ is None else self.__wrapped__(*args, **kwargs)
            return {NAME}(self.read, self.written, made)
        dense = [
            arg.contiguous() if position in (*self.read, *self.written) and torch.is_tensor(arg) else arg
            for position, arg in enumerate(args)
        ]
        results = self.__wrapped__(*dense, **kwargs)
        for position in self.written:
            if position < len(args) and dense[position] is not args[position]:
                args[position].data.copy_(dense[position])
        return results
'''
"""It writes through `.data` because a kernel's writes are unknown to autograd, on the GPU too."""


def dense_annotation(annotation: ast.expr | None, param: m.Buffer | m.Var | None, language: str) -> str | None:
    """What replaces the annotation of a strided tensor, of a pointer, or of a dtype that npuir lacks."""
    is_written_out = isinstance(annotation, ast.Call | ast.Subscript) and last_name(annotation) != "ptr"
    is_pointer = last_name(annotation) in ("ptr", "handle")
    if not isinstance(param, m.Buffer) or (param.strides is None and not is_pointer and not is_held_otherwise(param)):
        return None
    text, held = Printer(language), held_tensor(param)
    shape, dtype = text(written_out(held.shape)), text(held.dtype)
    if is_written_out:  # The author's own words say more than the values that they stand for.
        changed = {"shape": held.shape is not param.shape, "dtype": held.dtype != param.dtype}
        given = {key: node for key, node in _arguments(annotation).items() if not changed.get(key or "")}
        shape, dtype = (
            ast.unparse(given[key]) if key in given else old for key, old in (("shape", shape), ("dtype", dtype))
        )
    return f"{language}.Tensor({shape}, {dtype})".replace("'", '"')


def _arguments(annotation: ast.expr | None) -> dict[str | None, ast.expr]:
    names = ("shape", "strides", "dtype") if last_name(annotation) == "StridedTensor" else ("shape", "dtype")
    if isinstance(annotation, ast.Call):
        return dict(zip(names, annotation.args, strict=False)) | {one.arg: one.value for one in annotation.keywords}
    return dict(zip(names, getattr(getattr(annotation, "slice", None), "elts", ()), strict=False))


def annotation_edits(function: ast.FunctionDef, kernel: m.Kernel, language: str) -> Iterator[Edit]:
    params = {param.name: param for param in kernel.params}
    for argument in (*function.args.posonlyargs, *function.args.args, *function.args.kwonlyargs):
        old = argument.annotation
        if old is not None and (text := dense_annotation(old, params.get(argument.arg), language)) is not None:
            yield Edit.replace(old, text)


def wrappers(inputs: list[m.Buffer | m.Var], kernels: list[m.Kernel]) -> list[str]:
    """The wrappers that a kernel with these inputs needs, the outer one first. `kernels` are its variants."""
    written = {buffer.name for kernel in kernels for buffer in written_by(kernel.body)}
    positions: dict[str, list[int]] = {"read": [], "written": []}
    for position, param in enumerate(inputs):
        if isinstance(param, m.Buffer) and param.strides is not None:
            positions["written" if param.name in written else "read"].append(position)
    arguments = ", ".join(f"{key}={found}" for key, found in positions.items() if found)
    outer = [held_dtypes.NAME] if held_dtypes.is_needed(kernels) else []
    return [*outer, f"{NAME}({arguments})"] if arguments else outer


def wrapper_edits(site: Site, kernels: list[m.Kernel]) -> Iterator[Edit]:
    """Wrap whatever compiles a kernel with strided tensors, or with dtypes that npuir lacks."""
    file = site.file
    for build in {build.compiled_at: build for build in site.builds}.values():
        if not (texts := wrappers(build.inputs(kernels[0]), kernels)):
            continue
        if (place := build.compiled_at) not in file.nodes:
            if any(other.compiled_at in file.nodes for other in site.builds):
                continue
            raise Refusal(
                "this file does not compile the kernel, so a port cannot adapt the strides or dtypes of its tensors",
                hint="put `@tilelang.jit` on its factory",
            )
        assert place is not None
        yield from _wrapping(file, place, texts)


def _wrapping(file: SourceFile, place: ast.expr, texts: list[str]) -> Iterator[Edit]:
    for function in (node for node in file.nodes if isinstance(node, ast.FunctionDef)):
        if place in function.decorator_list:
            # An autotuner needs the jitted function itself, so the wrapper goes above both.
            top = next(one for one in function.decorator_list if one is place or last_name(one) == "autotune")
            yield Edit(
                (top.lineno, 0), (top.lineno, 0), "".join(f"{' ' * function.col_offset}@{text}\n" for text in texts)
            )
            return
    if not isinstance(place, ast.Call) or not place.args:
        raise Refusal(
            f"a port cannot wrap what `{source_of(file, place)}` compiles, to adapt its strides or dtypes",
            hint="use it as a decorator, or call `tilelang.compile` with the kernel",
            location=file.location(place),
        )
    yield from (
        Edit(start_of(place), start_of(place), "".join(f"{text}(" for text in texts)),
        Edit.after(place, ")" * len(texts)),
    )
