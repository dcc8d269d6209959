"""The `run_test` of a port. It compares with the file's torch reference, or else with what `--verify` saved."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator

from npu_tilelang_migrate import model as m
from npu_tilelang_migrate.host import SourceFile
from npu_tilelang_migrate.lint.edits import Edit
from npu_tilelang_migrate.migrate.read.signatures import Signature
from npu_tilelang_migrate.migrate.symbolic.printer import python
from npu_tilelang_migrate.migrate.write.text import indented
from npu_tilelang_migrate.reader.source import names_in

SAVED_SUFFIX = ".expected.pt"
SAVED_VERSION = 1
_REFERENCE = re.compile(r"(^|_)(ref|reference|torch|pytorch|golden)(_|$)")
_EXITS = re.compile(r"raise\b|(\w+\.)?(exit|quit)\(|[\w.]*(testing|unittest)\.main\(")

_TEMPLATE = '''\
def {name}():
    """Compare the port with {subject}, and exit with 1 if they differ."""
    tolerances = {{torch.float32: 1e-3, torch.float16: 4e-3, torch.bfloat16: 3e-2}}
    results = []
{collect}
    worst, passed = 0.0, bool(results)
    for got, expected{scale} in results:
        pairs = zip(got, expected, strict=True) if isinstance(got, (list, tuple)) else [(got, expected)]
        for ours, theirs in pairs:
            tolerance = {tolerance}
            ours, theirs = ours.cpu().double(), theirs.cpu().double()
            passed &= torch.allclose(ours, theirs, {limits}, equal_nan=True)
            if ours.numel():
                worst = max(worst, (ours - theirs).nan_to_num(0.0).abs().max().item())
    print(f"Max difference: {{worst}}")
    print("✅ Validation Passed!" if passed else "❌ Validation Failed.")
    if not passed:
        raise SystemExit(1)
'''
_WITH_INPUTS = """\
torch.manual_seed(0)
for args in inputs():
    got = run(*(arg.to("npu") if torch.is_tensor(arg) else arg for arg in args))
    results.append((got, reference(*args)))"""
_SAVED_SUBJECT = "the saved results of the original"
_REPLAY = """\
got = {names}[case["entry"]]
for method, args, kwargs in case["calls"]:
    args, kwargs = [to_npu(arg) for arg in args], {{name: to_npu(arg) for name, arg in kwargs.items()}}
    if method == "tilelang.compile":
        got = {package}.compile(got, **kwargs, target="npuir")
    else:
        got = (getattr(got, method) if method else got)(*args, **kwargs)
outputs = [*((got or [None]) if isinstance(got, (list, tuple)) else [got]), *args, *kwargs.values()]
for position, (expected, written, scale) in case["expected"].items():
    results.append((outputs[position].cpu().double()[written], expected.double()[written], scale))"""
_TO_NPU = """
def to_npu(arg):
    if not torch.is_tensor(arg):
        return arg
    whole = arg.as_strided((arg.untyped_storage().nbytes() // arg.itemsize,), (1,), 0)  # So that strides are kept.
    return whole.to("npu").as_strided(arg.shape, arg.stride(), arg.storage_offset())

"""
_SAVED_FIELDS = {
    "scale": ", (dtype, size)",
    "tolerance": "tolerances.get(dtype, torch.finfo(dtype).eps if dtype.is_floating_point else 0.0)",
    "limits": "tolerance, tolerance * size",
}
_SAVED = f"""\
saved = os.path.splitext(__file__)[0] + "{SAVED_SUFFIX}"
if not os.path.exists(saved):
    print(f"❌ Validation Failed. There is nothing to compare with: `npu migrate --verify` writes {{saved}}")
    raise SystemExit(1)
{_TO_NPU}for case in torch.load(saved)["cases"]:
"""
_OF_PACKAGE = f"""\
saved = sorted(PACKAGE.rglob("*{SAVED_SUFFIX}"))
if not saved:
    print("There is nothing to compare with: `npu migrate --verify` saves the results of the original.")
{_TO_NPU}for path in saved:
    name = ".".join(path.relative_to(PACKAGE.parent).parts).removesuffix("{SAVED_SUFFIX}")
    module = importlib.import_module(name.removesuffix(".__init__"))
    # The arguments of a case may be objects of the package's own classes.
    for case in torch.load(path, weights_only=False)["cases"]:
"""
_PACKAGE_FILE = '''\
"""Tests the kernels of a package's port. Run it as a script, or with pytest."""

import importlib
import sys
from pathlib import Path

import tilelang
import torch

PACKAGE = (Path(__file__).parent / {package}).resolve()
sys.path.insert(0, str(PACKAGE.parent))


{test}

def test_port():
    run_test()


if __name__ == "__main__":
    run_test()
'''


def package_test(package: str) -> str:
    """The text of the file that holds a package's `run_test`. `package` is the way from its folder to the package."""
    replay = indented(indented(_REPLAY.format(names="vars(module)", package="tilelang").splitlines()))
    collect = "\n".join(indented([*_OF_PACKAGE.splitlines(), *replay]))
    test = _TEMPLATE.format(name="run_test", subject=_SAVED_SUBJECT, collect=collect, **_SAVED_FIELDS)
    return _PACKAGE_FILE.format(package=python(package), test=test)


def selftest_edits(file: SourceFile, signature: Signature | None, package: str) -> tuple[list[Edit], bool]:
    """`signature` is that of the file's only kernel. Also says whether the test needs saved results."""
    functions = {node.name: node for node in file.tree.body if isinstance(node, ast.FunctionDef)}
    name = "run_npu_test" if "run_test" in functions else "run_test"
    fields = {"scale": "", "tolerance": "tolerances.get(ours.dtype, 0.0)", "limits": "tolerance, tolerance"}
    if {"run", "reference", "inputs"} <= functions.keys():
        subject, collect = "`reference`", _WITH_INPUTS
    elif signature is not None and (found := _by_signature(signature, file, functions)):
        subject, collect = found
    else:
        replay = indented(_REPLAY.format(names="globals()", package=package).splitlines())
        subject, collect, fields = _SAVED_SUBJECT, _SAVED + "\n".join(replay), _SAVED_FIELDS
    text = _TEMPLATE.format(name=name, subject=subject, collect="\n".join(indented(collect.splitlines())), **fields)
    return list(_placed(file, name, text)), subject == _SAVED_SUBJECT


def _by_signature(
    signature: Signature, file: SourceFile, functions: dict[str, ast.FunctionDef]
) -> tuple[str, str] | None:
    """For a file whose own test has a reference with one parameter for each input of the kernel."""
    tensors = signature.tensors
    used = names_in(file.tree)
    fitting = [
        name
        for name, node in functions.items()
        if _REFERENCE.search(name) and name in used and len(node.args.args) - len(node.args.defaults) == len(tensors)
    ]
    is_plain = signature.returns and all(tensor.dtype.is_float and not tensor.is_written for tensor in tensors)
    if len(fitting) != 1 or not is_plain or not signature.is_jitted or signature.scalars:
        return None
    lines = ["torch.manual_seed(0)"]
    lines += [
        f'{one.name} = torch.randn({python(one.shape)}, dtype=torch.{one.dtype}, device="npu")' for one in tensors
    ]
    names = ", ".join(tensor.name for tensor in tensors)
    calls = [", ".join(f"{name}={_literal(value)}" for name, value in given.items()) for given in signature.calls]
    calls = (
        [", ".join([*(f"{one.name}={one.name}" for one in tensors), *filter(None, calls)])]
        if signature.is_eager
        else [*calls, names]
    )
    lines.append(f"results.append(({signature.entry}{''.join(f'({call})' for call in calls)}, {fitting[0]}({names})))")
    return f"`{fitting[0]}`", "\n".join(lines)


def _literal(value: object) -> str:
    return python(value) if isinstance(value, m.DType | str | int | float | list | tuple | None) else str(value)


def _placed(file: SourceFile, name: str, text: str) -> Iterator[Edit]:
    """Place the test before the file's own `__main__` block, which runs it last."""
    end = (len(file.lines) + 1, 0)
    for statement in file.tree.body:
        if isinstance(statement, ast.If) and ast.unparse(statement.test) == "__name__ == '__main__'":
            first, last = statement.lineno, statement.body[-1].end_lineno or 0
            while file.lines[first - 2].startswith("#"):
                first -= 1
            if statement.body[0].lineno > statement.lineno:
                yield Edit((first, 0), (first, 0), f"{text}\n\n")
                final, indent = statement.body[-1], " " * statement.body[0].col_offset
                call = f"{indent}{name}()\n"
                if _EXITS.match(ast.unparse(final)) and final.col_offset == len(indent):
                    yield Edit((final.lineno, 0), (final.lineno, 0), f"{indent}try:\n{indent}")
                    call = f"{indent}finally:\n{indent}{call}"
                yield Edit((last + 1, 0), (last + 1, 0), call)
                return
    yield Edit(end, end, f'\n\n{text}\n\nif __name__ == "__main__":\n    {name}()\n')
