"""Moves the code around the kernels from cuda to npu, and to npuir's spellings."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator, Set

from npu_tilelang_migrate.host import SourceFile
from npu_tilelang_migrate.host.host import COMPILERS
from npu_tilelang_migrate.lint.edits import Edit, apply_edits, end_of, renamed, source_of, start_of
from npu_tilelang_migrate.lint.spelling import ImportAliases
from npu_tilelang_migrate.migrate.write.comments import comments_in

_DEVICE = re.compile(r"cuda(:\d*)?")
_GPU_OPTIONS = ("target", "target_host", "pass_configs", "compile_flags", "execution_backend")
_GPU_PROPERTIES = {
    "shared_memory_per_block": 48 * 1024,
    "shared_memory_per_block_optin": 163 * 1024,
    "shared_memory_per_multiprocessor": 164 * 1024,
}
"""Factories size their blocks by these, and an npu's properties lack them. The values are an A100's."""
_ASKS_FOR_GPU = "tilelang.contrib.nvcc.get_target_compute_version"
"""npuir has this function too, but it raises where there is no GPU. A port takes an A100's answer here as well."""
_RENAMED = {"dynamic": "symbolic", "Buffer": "Tensor"}


def as_float16(file: SourceFile) -> SourceFile:
    """Rewrite a file to name float16 wherever it names bfloat16."""
    edits: list[Edit] = []
    methods = {node.func for node in file.nodes if isinstance(node, ast.Call) and not node.args}
    for node in file.nodes:
        if isinstance(node, ast.Attribute) and node.attr == "bfloat16":
            edits += renamed(node, "half" if node in methods else "float16")
        elif isinstance(node, ast.Constant) and node.value == "bfloat16":
            edits.append(Edit.replace(node, '"float16"'))
    return SourceFile.of_text(apply_edits(file, edits), file.name)


def device_edits(file: SourceFile) -> Iterator[Edit]:
    nodes, spelling = file.nodes, ImportAliases(file.nodes)
    # A `cuda` that is neither called nor has attributes is the user's own, such as the flag `args.cuda`.
    used = {node.func for node in nodes if isinstance(node, ast.Call)}
    used |= {node.value for node in nodes if isinstance(node, ast.Attribute)}
    for node in nodes:
        match node:
            case ast.Constant(str(text)) if _DEVICE.fullmatch(text):
                yield from _first_cuda(file, node)
            case ast.ImportFrom("torch.cuda") | ast.alias("torch.cuda"):
                yield from _first_cuda(file, node)
            case ast.ImportFrom("torch", names):
                for alias in (alias for alias in names if alias.name == "cuda"):
                    yield from _first_cuda(file, alias, "npu" if alias.asname else "npu as cuda")
            case ast.ImportFrom("tvm", names):  # The TVM in npuir's TileLang has the older name.
                for alias in (alias for alias in names if alias.name == "tirx"):
                    yield Edit.replace(alias, f"tir as {alias.asname or alias.name}")
            case ast.Attribute(owner, "cuda") if not ast.unparse(owner).endswith(
                ("backends", "version", "tilelang", "tools")
            ):
                if node in used or ast.unparse(owner).endswith(("torch", "Tensor")):
                    yield from renamed(node, "npu")
            case ast.Attribute(owner, name, ast.Load()) if name in _GPU_PROPERTIES and _is_bare(owner, node):
                yield Edit(start_of(node), start_of(node), "getattr(")
                yield Edit(end_of(owner), end_of(node), f', "{name}", {_GPU_PROPERTIES[name] // 1024} * 1024)')
            case ast.Attribute(_, "is_cuda"):
                yield from renamed(node, "is_npu")
            case ast.Call(function) if spelling.path(function) == _ASKS_FOR_GPU:
                yield Edit.replace(node, '"8.0"')
            case ast.arg(annotation=ast.expr() as annotation) if spelling.name(annotation) == "Ref":
                # Python works an annotation out at import, even that of a macro which the port has taken in.
                yield Edit.replace(annotation, f'"{source_of(file, annotation)}"')


def _is_bare(owner: ast.expr, attribute: ast.Attribute) -> bool:
    """Whether no bracket stands around the owner of an attribute."""
    return start_of(owner) == start_of(attribute)


def _first_cuda(file: SourceFile, node: ast.expr | ast.stmt | ast.alias, new: str = "npu") -> Iterator[Edit]:
    before, found, _ = source_of(file, node).partition("cuda")
    if found and "\n" not in before:
        column = node.col_offset + len(before.encode())
        yield Edit((node.lineno, column), (node.lineno, column + len(found)), new)


def language_edits(file: SourceFile, untouched: Set[str]) -> Iterator[Edit]:
    """`untouched` names the functions whose decorators stay as they are."""
    nodes = file.nodes
    spelling, calls = ImportAliases(nodes), {node.func: node for node in nodes if isinstance(node, ast.Call)}
    functions = [node for node in nodes if isinstance(node, ast.FunctionDef)]
    decorators = {decorator for function in functions for decorator in function.decorator_list}
    skipped = {
        decorator for function in functions if function.name in untouched for decorator in function.decorator_list
    }
    for node in (node for node in nodes if isinstance(node, ast.Name | ast.Attribute)):
        name, call = spelling.name(node), calls.get(node)
        if spelling.path(node) in COMPILERS and (call or node in decorators) and (call or node) not in skipped:
            yield from _target_edits(file, node, call)
        elif (
            name in ("dynamic", "symbolic")
            and call is not None
            and call.args
            and isinstance(call.args[0], ast.Constant)
        ):
            head = re.sub(r"(?<=\.)dynamic$", "symbolic", source_of(file, node))
            rest = "".join(f", {source_of(file, arg)}" for arg in (*call.args[1:], *call.keywords))
            made = [f'{head}("{symbol}"{rest})' for symbol in str(call.args[0].value).replace(",", " ").split()]
            yield from renamed(node, "symbolic") if len(made) == 1 else [Edit.replace(call, ", ".join(made))]
        elif name in _RENAMED:
            yield from renamed(node, _RENAMED[name])


def compile_edits(file: SourceFile) -> Iterator[Edit]:
    """For a file without a GPU kernel: where it compiles those of other files for the GPU, it gets their ports."""
    spelling = ImportAliases(file.nodes)
    for call in (node for node in file.nodes if isinstance(node, ast.Call) and node.args):
        targets = [ast.unparse(one.value) for one in call.keywords if one.arg == "target"]
        is_for_gpu = all(re.match("'(auto|cuda)", target) for target in targets) and "is_npu" not in file.text
        if spelling.path(call.func) in COMPILERS and is_for_gpu:
            yield from _target_edits(file, call.func, call)


def _target_edits(file: SourceFile, function: ast.expr, call: ast.Call | None) -> Iterator[Edit]:
    """Options for the GPU's compiler make way for the target."""
    if call is None:
        yield Edit.after(function, '(target="npuir")')
        return
    kept = [
        source_of(file, part) for part in (*call.args, *(one for one in call.keywords if one.arg not in _GPU_OPTIONS))
    ]
    comments = comments_in(file, range(call.lineno, call.end_lineno or 0))
    inside = [comment for comment in comments.values() if not any(comment in text for text in kept)]
    options = ", ".join([*kept, 'target="npuir"'])
    if inside:
        indent = re.match(" *", file.lines[call.lineno - 1])[0]  # type: ignore[index]
        options = "".join(f"\n{indent}    {line}" for line in (*inside, f"{options},")) + f"\n{indent}"
    yield Edit(end_of(function), end_of(call), f"({options})")
