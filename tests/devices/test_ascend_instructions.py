"""Each instruction and dtype on the target `ascend`: written everywhere, and run where there is a chip."""

import subprocess
import sys
from pathlib import Path

import pytest
import torch

from npu_core import device, ir, ops, pipeline
from npu_core.chips import current_chip, find_chip
from npu_core.ir import DType
from npu_core.ops.plugin import npu_instructions

ROWS, COLS = 19, 75
DTYPES = [DType.F32, DType.F16, DType.BF16, DType.I8, DType.U8, DType.I16, DType.I32, DType.I64]
REDUCTIONS = {"sum": "sum", "prod": "prod", "max": "amax", "min": "amin"}
FAULTY = ("exception_dump", "race")
EXAMPLES = Path(__file__).parents[2] / "examples"


def operand(x, form, row, col):
    """The second operand of an instruction: as an expression if `row` is a variable, and otherwise in torch."""
    if form == "scalar":
        return ir.const(3, x.dtype) if isinstance(x, ir.Tensor) else x.new_tensor(3)
    if isinstance(x, ir.Tensor):
        return ir.Element(x, (ir.ONE, ir.ZERO if form == "row" else row, ir.ZERO if form == "column" else col))
    return {"tile": x[1], "row": x[1, :1], "column": x[1, :, :1]}[form]


def cases(dtype):
    """By name: the value of an element, its reference, and the reduction with the axis that it keeps."""
    found = {}

    def at(x, index, row, col):
        return ir.Element(x, (ir.Const(index), row, col))

    for op in npu_instructions():
        kinds = {known.is_float for dtypes in (op.dtypes or {}).values() for known in dtypes}
        if not op.is_elementwise or op.expand or not op.reference or dtype.is_float not in kinds:
            continue
        count = len(op.ports) - 1
        if op.name in ("select", "broadcast"):
            continue
        second = op.ports[2] if count > 1 else None
        for form in ["tile", *["scalar"] * bool(second), *["row", "column"] * bool(second and second.broadcast)]:
            found[f"{op.name} {form}"] = (
                lambda x, r, c, op=op, form=form, count=count: ir.apply(
                    op.name, *[at(x, 0, r, c), operand(x, form, r, c), at(x, 2, r, c)][:count]
                ),
                lambda x, op=op, form=form, count=count: op.reference(*[x[0], operand(x, form, 0, 0), x[2]][:count]),
                None,
            )
    for form in ("tile", "scalar", "row", "column"):
        found[f"select {form}"] = (
            lambda x, r, c, form=form: ir.select(
                ir.apply("xor", ir.apply("lt", at(x, 2, r, c), 4), ir.apply("gt", at(x, 0, r, c), 2)),
                at(x, 0, r, c),
                operand(x, form, r, c),
            ),
            lambda x, form=form: x[0].where((x[2] < 4) ^ (x[0] > 2), operand(x, form, 0, 0)),
            None,
        )
    for target in (*DTYPES, DType.BOOL):
        found[f"cast {target}"] = (
            lambda x, r, c, target=target: ir.cast(at(x, 0, r, c), target),
            lambda x, target=target: x[0].to(target.to_torch()),
            None,
        )
    places = torch.arange(ROWS)[:, None] + torch.arange(COLS)
    found["iota"] = (lambda x, r, c: ir.cast(r + c, dtype), lambda x: places, None)
    found["gather"] = (lambda x, r, c: at(x, 0, r, c * c % COLS), lambda x: x[0][:, places[0] ** 2 % COLS], None)
    for name, method in REDUCTIONS.items():
        for kept in (0, 1):
            found[f"{name} {kept}"] = (
                lambda x, r, c: at(x, 3, r, c),
                lambda x, method=method, kept=kept: getattr(x[3], method)(1 - kept),
                (name, kept),
            )
    return found


def kernel_of(dtype, chosen):
    b = ir.Builder()
    source = ir.Tensor.dense(b.pointer("x", dtype), (4, ROWS, COLS))
    for name, (element, _, reduction) in chosen.items():
        with b.parallel(("r", ROWS, ROWS), ("c", COLS, COLS)) as place:
            value, axes = element(source, *place), [reduction[1]] if reduction else [0, 1]
            result = ir.Tensor.dense(b.pointer(name.replace(" ", "_"), value.dtype), [(ROWS, COLS)[i] for i in axes])
            if reduction:
                b.reduce(result, [place[reduction[1]]], value, reduction[0])
            else:
                b.store(result, place, value)
    return b.finish(f"instructions_{dtype}")


def written(dtype, chosen, chip):
    options = pipeline.Options(chip, "ascend")
    return pipeline.generate(pipeline.lower(kernel_of(dtype, chosen), options), options).files["kernel.cpp"]


@pytest.mark.parametrize("chip", ["Ascend910B", "Ascend950"])
@pytest.mark.parametrize("dtype", [DType.F32, DType.I8, DType.I64], ids=str)
def test_every_instruction_is_written_with_no_word_left_over(dtype, chip):
    chosen = cases(dtype)
    text = written(dtype, chosen, find_chip(chip))
    assert len(chosen) > 70
    assert all(f"{name.replace(' ', '_')}_gm" in text for name in chosen)
    assert not set(text) & set("$@")


def test_only_the_instruction_that_the_guide_lists_has_no_form_for_the_chip():
    """PTO has no atomic on one element that returns its old value."""
    assert [name for name, op in ops.table().items() if not op.expand and "ascend" not in op.spelling] == ["atomic"]


@pytest.mark.slow
@pytest.mark.hardware
@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_instructions_match_torch_on_the_device(dtype):
    device.ensure_device()
    generator = torch.Generator().manual_seed(0)
    x = torch.randint(4, 32, (4, ROWS, COLS), generator=generator) / 4
    # Sums and products of these are exact in any order.
    x[3] = 1 + (torch.rand(ROWS, COLS, generator=generator) < 0.03)
    x, chosen = x.to(dtype.to_torch()), cases(dtype)
    kernel = kernel_of(dtype, chosen)
    shapes = [(ROWS, COLS) if fold is None else ((ROWS, COLS)[fold[1]],) for *_, fold in chosen.values()]
    results = [
        torch.empty(s, dtype=p.dtype.to_torch(), device="npu") for s, p in zip(shapes, kernel.params[1:], strict=True)
    ]
    pipeline.build(kernel, pipeline.Options(current_chip(), mode="step")).launch(x.npu(), *results)
    wrong = []
    for (name, (_, reference, _)), result in zip(chosen.items(), results, strict=True):
        try:
            torch.testing.assert_close(result.cpu(), reference(x).to(result.dtype).expand(result.shape))
        except AssertionError as error:
            wrong.append(f"{name}: {error}")
    assert wrong == []


WINDOWS = """\
@placed(version=1)
def windows(x: pointer(f32), y: pointer(f32), n: i64):
    X = tensor(x, f32, [40, 200], [200, 1])
    Y = tensor(y, f32, [{count}, 40, 200], [8000, 200, 1])
    a = tile(ub, f32, [40, 200], ND)
    b = tile(ub, f32, [40, 200], ND)
    turned = tile(ub, f32, [200, 40], DN)
"""
AWKWARD = [
    ("add(b.at(32000, 9, 30, row=2, col=n), a.at(0), 1.0)", lambda x, y: y[2:11, 3:33].copy_(x[:9, :30] + 1)),
    ("sqrt(b.at(32000, 9, 30, col=1), a.at(0, row=1, col=n))", lambda x, y: y[:9, 1:31].copy_(x[1:10, 3:33].sqrt())),
    ("div(b.at(32000), 2.0, b.at(32000))", lambda x, y: y.copy_(2 / x)),
    ("fma(b.at(32000), b.at(32000), 2.0, a.at(0))", lambda x, y: y.copy_(3 * x)),
    ("neg(turned.at(32000, 70, 9), turned.at(0))", lambda x, y: y[:9, :70].neg_()),
    ("sub(b.at(32000), a.at(0), a.at(0, col=8).along(1))", lambda x, y: y.copy_(x - x[:, 8:9])),
    ("transpose(b.at(32000, 33, 37), a.at(0))", lambda x, y: y[:33, :37].copy_(x[:37, :33].T)),
    (
        "fillpad(b.at(32000, 20, 50), a.at(0, 7, 11, row=1), 9.0)",
        lambda x, y: y[:20, :50].fill_(9)[:7, :11].copy_(x[1:8, :11]),
    ),
    ("reduce_sum(b.at(32000, 40, 1, col=8), a.at(0), axis=1)", lambda x, y: y[:, 8].copy_(x.sum(1))),
    (
        "reduce_max(b.at(32000, 1, 30), a.at(0, 40, 30, col=n), axis=0)",
        lambda x, y: y[0, :30].copy_(x[:, 3:33].amax(0)),
    ),
    ("load(b.at(32000, 5, 11), X[9, 9].window(5, 11))", lambda x, y: y[:5, :11].copy_(x[9:14, 9:20])),
    ("setval(b.at(32000, 1, 1, row=n, col=n), 7.0)", lambda x, y: y[3, 3].fill_(7)),
]


@pytest.mark.slow
@pytest.mark.hardware
def test_awkward_windows_match_torch_on_the_device():
    device.ensure_device()
    lines = ["load(a.at(0), X)"]
    for index, (statement, _) in enumerate(AWKWARD):
        lines += ["load(b.at(32000), X)", statement, f"store(Y[{index}, 0, 0].window(40, 200), b.at(32000))"]
    text = WINDOWS.format(count=len(AWKWARD)) + "".join(f"    {line}\n    barrier(pipe='ALL')\n" for line in lines)
    x = torch.randint(1, 99, (40, 200), generator=torch.Generator().manual_seed(0)).float()
    results = torch.empty(len(AWKWARD), 40, 200, device="npu")
    pipeline.build(ir.parse(text)).launch(x.npu(), results, 3)
    for (statement, change), result in zip(AWKWARD, results.cpu(), strict=True):
        change(x, expected := x.clone())
        torch.testing.assert_close(result, expected, msg=statement)


def runs_on_a_chip(example):
    """Two examples show faults on purpose."""
    return {"gpu", "plugin"}.isdisjoint(example.relative_to(EXAMPLES).parts) and example.stem not in FAULTY


@pytest.mark.slow
@pytest.mark.hardware
@pytest.mark.parametrize("example", sorted(filter(runs_on_a_chip, EXAMPLES.rglob("*.py"))), ids=lambda path: path.stem)
def test_an_example_runs_on_the_device(example, tmp_path):
    if example.parent.name == "pypto" and current_chip().arch != "a5":
        pytest.skip("the examples of PyPTO Pro are written for the Ascend950")
    done = subprocess.run([sys.executable, "-m", "npu_core", "run", example], cwd=tmp_path, capture_output=True)
    assert done.returncode == 0, done.stderr.decode()
