"""The import-linter contracts, tried on toy packages so that they are known to bite, and where torch is patched."""

import ast
import re
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
CONFIGURATION = (ROOT / "pyproject.toml").read_text()
LINTER = tomllib.loads(CONFIGURATION)["tool"]["importlinter"]
WRONG = [
    ("npu_inductor", "npu_pypto"),
    ("pypto_pro", "npu_debug"),
    ("npu_core.cache", "npu_debug"),
    ("npu_core.ops", "npu_core.targets"),
    ("npu_tilelang_migrate.reader", "npu_tilelang_migrate.dialects"),
    ("npu_debug.sanitizer", "npu_debug.replay"),
]
RIGHT = [("npu_tilelang_migrate.lint", "npu_core.tracing"), ("npu_core.passes", "npu_core.analysis")]


def test_the_contracts_cover_every_package():
    assert set(LINTER["root_packages"]) == {path.parent.name for path in ROOT.glob("packages/*/src/*/__init__.py")}


@pytest.fixture(scope="module")
def broken(tmp_path_factory):
    """The linter's report on empty modules in the packages' shape, with the imports of `WRONG` and `RIGHT`."""
    root = tmp_path_factory.mktemp("toys")
    shutil.copy(ROOT / "pyproject.toml", root)
    for source in ROOT.glob("packages/*/src"):
        for path in source.rglob("*.py"):
            (toy := root / path.relative_to(source)).parent.mkdir(parents=True, exist_ok=True)
            toy.touch()
    for importer, imported in WRONG + RIGHT:
        with (root / importer.replace(".", "/") / "__init__.py").open("a") as file:
            print("import", imported, file=file)
    command = [Path(sys.executable).with_name("lint-imports"), "--no-cache"]
    result = subprocess.run(command, cwd=root, capture_output=True, text=True, check=False)
    assert result.returncode == 1, result.stdout + result.stderr
    return " ".join(result.stdout.split())


@pytest.mark.parametrize("pair", WRONG + RIGHT, ids=" -> ".join)
def test_an_import_is_judged(broken, pair):
    assert (" -> ".join(pair) + " (l." in broken) == (pair in WRONG)


MAY_PATCH_TORCH = {
    "npu_core/device/torch_npu/contrib/transfer_to_npu.py": "Changing torch is what a script imports it for.",
    "npu_tilelang_migrate/migrate/verify/endings.py": "It marks the tensors that a user's script makes in one case.",
}
PATCHERS = ("setattr", "delattr", "around", "mock.patch", "mock.patch.object", "mock.patch.dict", "mock.patch.multiple")


def patches_torch(source):
    """Whether a module assigns into, or patches, something that it reaches through a name imported from torch."""
    nodes, names, targets = list(ast.walk(ast.parse(source))), set(), []
    for node in nodes:
        if isinstance(node, ast.Import | ast.ImportFrom):
            for alias in node.names:
                if (getattr(node, "module", None) or alias.name).partition(".")[0] == "torch":
                    names.add(alias.asname or alias.name.partition(".")[0])
        elif isinstance(node, ast.Attribute | ast.Subscript) and not isinstance(node.ctx, ast.Load):
            targets.append(node.value)
        elif isinstance(node, ast.Call) and node.args and ast.unparse(node.func) in PATCHERS:
            targets.append(node.args[0])
    # Inductor's `V` holds the state of one compile, which a backend is meant to fill in.
    return any(re.match(r"\W*(\w*)", ast.unparse(target))[1] in names - {"V"} | {"torch"} for target in targets)


@pytest.mark.parametrize(
    "source",
    [
        "import torch.fx\ntorch.fx.Node.name = 1",
        "from torch._inductor import lowering as table\ntable.lowerings[1] = 2",
        "from torch import Tensor\nsetattr(Tensor, 'to', 1)",
        "mock.patch('torch.empty')",
    ],
)
def test_a_patch_of_torch_is_recognised(source):
    assert patches_torch(source)


def test_torch_is_patched_only_in_torch_compat():
    sources = {
        path.relative_to(folder).as_posix(): path.read_text()
        for folder in ROOT.glob("packages/*/src")
        for path in folder.rglob("*.py")
        if "torch_compat" not in path.parts
    }
    assert {name for name, text in sources.items() if "torch" in text and patches_torch(text)} == set(MAY_PATCH_TORCH)
