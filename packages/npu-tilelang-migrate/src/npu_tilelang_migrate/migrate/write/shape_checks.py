"""Has a port check the tensors of each call. TileLang for the GPU does that itself, and npuir's runtime does not."""

from __future__ import annotations

import ast
from collections.abc import Iterator, Set

from npu_tilelang_migrate.host import SourceFile
from npu_tilelang_migrate.host.host import COMPILERS
from npu_tilelang_migrate.lint.edits import Edit, start_of
from npu_tilelang_migrate.lint.spelling import ImportAliases
from npu_tilelang_migrate.migrate.write.wrapper_classes import wrapper_class
from npu_tilelang_migrate.reader.source import last_name

NAME = "ShapeChecked"
DEFINITION = wrapper_class(
    NAME,
    "npuir launches on any tensors; this refuses a wrong shape or dtype.",
    """\
params, symbols = [param for param in self.param_info if not param["is_output"]], {}
for position, (param, arg) in enumerate(zip(params, args, strict=False)):
    if param["shape"] and torch.is_tensor(arg):
        shape = [int(size) if size.isdigit() else size for size in map(str, param["shape"])]
        for axis, (size, actual) in enumerate(zip(shape, arg.shape, strict=False)):
            shape[axis] = symbols.setdefault(size, actual) if isinstance(size, str) else size
        if shape != list(arg.shape):
            raise ValueError(f"argument {position} must have the shape {shape}, not {list(arg.shape)}")
        # npuir does not tell the unsigned dtypes apart, and bytes may stand for a dtype that it lacks.
        if arg.dtype != param["dtype"] and arg.dtype.itemsize > 1 and arg.dtype.is_signed:
            raise ValueError(f"argument {position} must be of {param['dtype']}, not {arg.dtype}")
return self.__wrapped__(*args, **kwargs)
""",
)
"""`param_info` is how npuir's `JitKernel_NPU` describes its parameters. A size in it is a number or an expression."""


def check_edits(file: SourceFile, untouched: Set[str]) -> Iterator[Edit]:
    """Wrap whatever compiles a kernel. `untouched` names the functions whose decorators stay as they are."""
    spelling, decorators = ImportAliases(file.nodes), set[ast.expr]()

    def compiles(node: ast.expr) -> bool:
        return spelling.path(node.func if isinstance(node, ast.Call) else node) in COMPILERS

    for function in (node for node in file.nodes if isinstance(node, ast.FunctionDef)):
        decorators.update(function.decorator_list)
        if function.name not in untouched and any(map(compiles, function.decorator_list)):
            # An autotuner needs the jitted function itself, so the check goes above both.
            top = next(one for one in function.decorator_list if compiles(one) or last_name(one) == "autotune")
            yield Edit((top.lineno, 0), (top.lineno, 0), f"{' ' * function.col_offset}@{NAME}\n")
    for call in file.nodes:
        if isinstance(call, ast.Call) and call not in decorators and call.args and compiles(call):
            yield from (Edit(start_of(call), start_of(call), f"{NAME}("), Edit.after(call, ")"))
