"""A kernel in the eager style becomes a private factory, and a function with the old name and signature."""

from __future__ import annotations

import ast
import copy
from collections.abc import Iterator
from typing import Any

from npu_tilelang_migrate import model as m
from npu_tilelang_migrate.lint.edits import Edit, source_of
from npu_tilelang_migrate.migrate.errors import Refusal
from npu_tilelang_migrate.migrate.read.eager import Eager, callee
from npu_tilelang_migrate.migrate.read.interface import written_by
from npu_tilelang_migrate.migrate.read.site import Site
from npu_tilelang_migrate.migrate.symbolic.equations import solved
from npu_tilelang_migrate.migrate.symbolic.meta import Meta
from npu_tilelang_migrate.migrate.symbolic.printer import python
from npu_tilelang_migrate.migrate.transform.storage import held_tensor
from npu_tilelang_migrate.migrate.variants import Ported, Variant, variants
from npu_tilelang_migrate.migrate.write import held_dtypes, kernels, strides
from npu_tilelang_migrate.migrate.write.body import body_lines
from npu_tilelang_migrate.migrate.write.comments import Comments, comments_in
from npu_tilelang_migrate.migrate.write.text import (
    dedented,
    first_line,
    header_end,
    header_lines,
    indented,
    last_line,
    replacing,
)
from npu_tilelang_migrate.reader.source import written_defaults


def eager_edit(site: Site, ported: Ported, language: str, package: str) -> Edit:
    """`language` and `package` are the file's names for `tilelang.language` and `tilelang`."""
    file, node, eager = site.file, site.node, site.eager
    assert eager is not None
    kernel = variants(ported)[0].original
    factory, defaults = f"_build_{node.name.lstrip('_')}", _defaults(site)
    end, start = header_end(file, node), eager.kernel.body[0].lineno
    while file.lines[start - 2].lstrip().startswith("#"):
        start -= 1
    params = {param.name: param for param in kernel.params}
    ranges, originals = [range(start, last_line(file, node) + 1)], [one.original for one in variants(ported)]

    def define(variant: Variant) -> list[str]:
        attribute = held_dtypes.attribute_lines(variant.original, originals, language)
        body = body_lines(variant, language, Comments(file, ranges))
        return _kernel_header(eager, variant.original, language) + indented([*attribute, *body])

    definitions = kernels.definitions(ported, define)
    made = sorted(eager.outputs, key=lambda name: (*eager.results, name).index(name))
    positions = [[*eager.inputs, *eager.outputs].index(name) for name in made]
    options = f'out_idx={positions}, target="npuir"' if positions else 'target="npuir"'
    parameters = [*eager.constants, *eager.settings]
    signature = [f"{name}={defaults[name]}" if name in defaults else name for name in parameters]
    wrappers = strides.wrappers([params[name] for name in eager.inputs], originals)
    lines = [
        *(f"@{wrapper}" for wrapper in wrappers),
        f"@{package}.jit({options})",
        f"def {factory}({', '.join(sorted(signature, key=lambda text: '=' in text))}):",
        *indented([*_host_lines(site, eager, range(end + 1, start)), *definitions, "", "return main"]),
        *("", ""),
        *_public_header(site, defaults),
        *indented([*_sizes(eager, kernel, site), *_call(eager, kernel, factory, parameters, made)]),
        *("", ""),
        f"{node.name}.compile = {factory}",
    ]
    return replacing(file, node, lines)


def _kernel_header(eager: Eager, kernel: m.Kernel, language: str) -> list[str]:
    params = {param.name: param for param in kernel.params}
    annotations = {
        name: strides.dense_annotation(annotation, params[name], language) or ast.unparse(annotation)
        for name, annotation in (eager.inputs | eager.outputs).items()
    }
    declared = [f"{name}: {text},".replace("'", '"') for name, text in annotations.items()]
    return [f"@{language}.prim_func", "def main(", *indented(declared), "):"]


def _tuned(site: Site) -> dict[str, Any]:
    """The first configuration of the autotuner, which a port of the eager style keeps as its defaults."""
    for decorator in site.node.decorator_list:
        if callee(decorator) == "autotune" and isinstance(decorator, ast.Call):
            given = [
                *decorator.args[:1],
                *(keyword.value for keyword in decorator.keywords if keyword.arg == "configs"),
            ]
            configs = site.examples[0].value(ast.unparse(given[0])) if given else None
            if not isinstance(configs, list) or not configs or m.contains(configs[0], m.Unknown):
                raise Refusal(
                    "the autotuner's configurations cannot be worked out without running the file",
                    hint="give the parameters that it sets defaults, and take the decorator off",
                    location=site.file.location(decorator),
                )
            return dict(configs[0])
    return {}


def _defaults(site: Site) -> dict[str, str]:
    own = {name: source_of(site.file, value) for name, value in written_defaults(site.node.args).items()}
    return {name: python(value) for name, value in _tuned(site).items()} | own


def _public_header(site: Site, defaults: dict[str, str]) -> list[str]:
    node = site.node
    lines = header_lines(site.file, node, node.lineno)
    if not _tuned(site):
        return lines
    arguments = copy.deepcopy(node.args)
    names = [argument.arg for argument in (*arguments.posonlyargs, *arguments.args)]
    first = next((at for at, name in enumerate(names) if name in defaults), len(names))
    arguments.defaults = [ast.Name(defaults.get(name, "None")) for name in names[first:]]
    docstring = node.body[0] if ast.get_docstring(node) is not None else None
    return [
        f"def {node.name}({ast.unparse(arguments)}):",
        *(lines[docstring.lineno - node.lineno :] if docstring else ()),
    ]


def _host_lines(site: Site, eager: Eager, lines: range) -> list[str]:
    """The statements before the launch that the factory keeps, and all comments there."""
    kept = {line for part in eager.host for line in range(first_line(part), (part.end_lineno or 0) + 1)}
    comments, indent = comments_in(site.file, lines), site.node.body[0].col_offset
    made: list[str] = []
    for line in lines:
        text = site.file.lines[line - 1].rstrip()
        if line in kept:
            made.append(dedented(text, indent))
        elif line in comments or (not text and made and made[-1]):
            made.append(comments.get(line, ""))
    return made


def _sizes(eager: Eager, kernel: m.Kernel, site: Site) -> Iterator[str]:
    """Reads each `T.const` from the shape of an argument."""
    missing = list(eager.constants)
    tensors = [param for param in kernel.params if isinstance(param, m.Buffer) and param.name in eager.inputs]
    for tensor in tensors:
        names = [size.text if isinstance(size, Meta) else "" for size in tensor.shape]
        if len(names) > 1 and tensor.dtype.bits >= 8 and len({*names} & {*missing}) == len(names):
            yield f"{', '.join(names)} = {tensor.name}.shape"
            missing = [name for name in missing if name not in names]
    shapes = {tensor: held_tensor(tensor).shape for tensor in tensors}
    measured = [(size, f"{tensor}.shape[{axis}]") for tensor in tensors for axis, size in enumerate(shapes[tensor])]
    whole = [tensor for tensor in tensors if tensor.dtype.bits >= 8]
    measured += [(step, f"{one}.stride({axis})") for one in whole for axis, step in enumerate(one.strides or ())]
    # A quotient does not tell what remained, so any other size comes first.
    for size, text in sorted(measured, key=lambda pair: any(op.op == "floordiv" for op in m.find(pair[0], m.Op))):
        if (found := solved(size, Meta(text), missing)) is not None:
            yield f"{found[0]} = {python(found[1])}"
            missing.remove(found[0])
    if missing:
        raise Refusal(
            f"`{missing[0]}` is in the shape of no argument", hint="make it a parameter", location=site.location
        )


def _call(eager: Eager, kernel: m.Kernel, factory: str, parameters: list[str], made: list[str]) -> Iterator[str]:
    written = {buffer.name for buffer in written_by(kernel.body)}
    is_read = {param.name: isinstance(param, m.Buffer) and param.name not in written for param in kernel.params}
    yield f"kernel = {factory}({', '.join(f'{name}={name}' for name in parameters)})"
    call = f"kernel({', '.join(f'{name}.contiguous()' if is_read[name] else name for name in eager.inputs)})"
    if not isinstance(eager.returned, ast.Tuple | ast.List) and made == eager.results:
        yield f"return {call}" if made else call
        return
    yield f"{', '.join(made)} = {call}" if made else call
    yield f"return {ast.unparse(eager.returned).strip('()')}" if eager.returned else "return None"
