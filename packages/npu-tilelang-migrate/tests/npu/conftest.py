import linecache
import runpy
import textwrap
from itertools import count
from types import SimpleNamespace

import pytest
import torch

from npu_core.errors import NpuError
from npu_tilelang_migrate import standin as tilelang
from npu_tilelang_migrate.standin import language as T

AUTOMATIC = dict.fromkeys(
    [f"tl.ascend_{name}" for name in ("auto_sync", "memory_planning", "auto_cv_combine", "auto_cross_core_sync")], True
)


@pytest.fixture
def build(tmp_path, monkeypatch):
    """Compile the body of a launch for `Developer`, `Expert` or `atree`, with a parameter like each tensor."""
    numbers = count()

    def build(dialect, body, grid="1", names="(cid, vid)", configs=None, target="ascendc", **tensors):
        params = ", ".join(f"{name}: T.Tensor({tuple(t.shape)}, '{T.dtype(t.dtype)}')" for name, t in tensors.items())
        head = f"@T.prim_func\ndef main({params}):\n    with T.Kernel({grid}, is_npu=True) as {names}:\n"
        (path := tmp_path / f"kernel{next(numbers)}.py").write_text(
            head + textwrap.indent(textwrap.dedent(body), 8 * " ")
        )
        function = runpy.run_path(str(path), {"T": T})["main"]
        if dialect == "atree":
            return tilelang.compile(function, target=target, pass_configs=AUTOMATIC if configs is None else configs)
        monkeypatch.setenv("TILELANG_ASCEND_MODE", dialect)
        return tilelang.compile(function, target="npuir", pass_configs=configs)

    return build


@pytest.fixture
def run(build):
    """Build, launch on copies of the tensors, and give what those then hold."""

    def run(dialect, body, **given):
        tensors = {name: value.npu() for name, value in given.items() if isinstance(value, torch.Tensor)}
        build(dialect, body, **given)(*tensors.values())
        return SimpleNamespace(**{name: tensor.cpu() for name, tensor in tensors.items()})

    return run


@pytest.fixture
def failure(run):
    """The kind of the error that a body gives, the text of its line, and its message."""

    def failure(dialect, body, **given):
        with pytest.raises(NpuError) as caught:
            run(dialect, body, **given)
        found = caught.value.diagnostic
        return found.kind, linecache.getline(found.location.file, found.location.line).strip(), found.message

    return failure


@pytest.fixture
def check_each(run):
    """Run all statements in one kernel. Each writes the buffer `c` from buffers that hold the inputs."""

    def check_each(dialect, cases, tolerance=0, target="ascendc", **inputs):
        def allocation(name, like):
            return f"{name} = T.alloc_ub({tuple(like.shape)}, '{T.dtype(like.dtype)}')"

        lines = [f"{allocation(name, x)}; T.copy({name.upper()}, {name})" for name, x in inputs.items()]
        tensors = {name.upper(): x for name, x in inputs.items()}
        for number, (statement, expected) in enumerate(cases.items()):
            lines += [allocation("c", expected), statement, f"T.copy(c, Out{number})"]
            tensors[f"Out{number}"] = torch.zeros_like(expected, memory_format=torch.contiguous_format)
        done = run(dialect, "\n".join(lines), target=target, **tensors)
        results = {statement: getattr(done, f"Out{number}") for number, statement in enumerate(cases)}
        torch.testing.assert_close(results, cases, rtol=tolerance, atol=0, equal_nan=True)

    return check_each


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)
