"""Huawei's compiler, from the package ascendnpu-ir, as the judge of our kernels and of our verifier."""

import json
import runpy
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest
import torch

from npu_core import ir, npuir, ops, pipeline
from npu_core.chips import Pipe, find_chip
from npu_core.errors import CompileError, InvalidKernelError, MemoryOverflowError
from npu_core.ir import DType
from npu_core.ops.plugin import npu_instructions

ROOT = Path(__file__).parents[2]
WORKLOADS = runpy.run_path(str(ROOT / "benchmarks/workloads.py"))["WORKLOADS"]
CHIP = find_chip("Ascend910B")
OPTIONS = pipeline.Options(CHIP, "npuir")


def is_written_for_ascend(kernel, chip):
    options = pipeline.Options(chip, "ascend")
    return "AutofuseLaunch" in pipeline.generate(pipeline.lower(kernel, options), options).files[options.host_source]


@pytest.fixture
def compile_for(monkeypatch):
    """Gives the kernels that torch.compile writes for a target, unbuilt, and the operators that fell back."""
    import inductor_npu_ext  # noqa: F401
    import npu_inductor
    from npu_inductor import runtime

    def compile_for(target, function, *args):
        kernels = []

        def keep_unbuilt(namespace):
            found = {name: value for name, value in namespace.items() if isinstance(value, runtime.Kernel)}
            kernels.extend(ir.parse(kernel.text) for kernel in found.values())
            namespace.update(dict.fromkeys(found, lambda *args: None))

        monkeypatch.setattr(runtime, "load_kernels", keep_unbuilt)
        monkeypatch.setenv("NPU_SOC", CHIP.name)
        monkeypatch.setenv("NPU_COMPILE_TARGET", target)
        torch.compiler.reset()
        with npu_inductor.recording() as statistics:
            torch.compile(function)(*args)
        assert kernels
        return kernels, {operator.name: operator.reason for operator in statistics.fallbacks}

    return compile_for


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16], ids=str)
@pytest.mark.parametrize("name", WORKLOADS)
def test_every_kernel_of_a_workload_is_accepted(name, dtype, compile_for):
    function, shapes = WORKLOADS[name]
    kernels, fallbacks = compile_for("npuir", function, *(torch.empty(s, dtype=dtype, device="npu") for s in shapes))
    assert fallbacks == {}
    assert [str(verdict) for kernel in kernels if (verdict := npuir.check(kernel, OPTIONS)).status != "accepted"] == []
    assert all(is_written_for_ascend(kernel, CHIP) for kernel in kernels)


def test_kernels_that_check_their_indices_are_accepted(compile_for):
    def loss(tokens, table):
        return torch.nn.functional.cross_entropy(torch.nn.functional.embedding(tokens, table), tokens)

    kernels, _ = compile_for("npuir", loss, torch.arange(8, device="npu"), torch.empty(16, 64, device="npu"))
    assert any(call.op == "trap" for kernel in kernels for call in ir.calls(kernel.body))
    assert {npuir.check(kernel, OPTIONS).status for kernel in kernels} == {"accepted"}


@pytest.mark.parametrize(("target", "missing"), [("ascend", {}), ("npuir", {"tan": "sin", "pow": "pow"})])
def test_inductor_falls_back_for_what_a_target_cannot_write(target, missing, compile_for):
    x = torch.ones(64, 64, device="npu")
    kernels, fallbacks = compile_for(target, lambda x: (x.tan() + x**1.7) @ torch.randn_like(x), x)
    refused = {name.split(".")[1]: reason for name, reason in fallbacks.items() if "cannot write" in reason}
    assert refused == {
        name: f"the target `{target}` cannot write `{op}` of f32 for the {CHIP.name}" for name, op in missing.items()
    }
    options = replace(OPTIONS, target=target)
    assert all(pipeline.generate(pipeline.lower(kernel, options), options).files for kernel in kernels)


@pytest.mark.slow
def test_every_kernel_of_the_tilelang_examples_for_the_npu_is_accepted(tmp_path):
    paths = sorted((ROOT / "examples/tilelang").rglob("*.py"))
    examples = [str(path) for path in paths if path.parent.name != "gpu" and path.stem != "exception_dump"]
    (tmp_path / "all.py").write_text(f"import runpy\nfor path in {examples}: runpy.run_path(path, run_name='__main__')")
    command = ["compile", "--target", "npuir", "--soc", CHIP.name, "--check", "-o", "out", "all.py"]
    done = subprocess.run([sys.executable, "-m", "npu_core", *command], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    kernels = json.loads((tmp_path / "out/kernels.json").read_text())["kernels"]
    assert len(kernels) >= len(examples)
    assert {kernel["result"] for kernel in kernels} == {"accepted"}
    texts = [(tmp_path / "out" / kernel["folder"] / "kernel.ir").read_text() for kernel in kernels]
    assert all(is_written_for_ascend(ir.parse(text), CHIP) for text in texts)


def vendors_objection(kernel, folder):
    """What the vendor says of a kernel that our own passes have not seen. None if it is content."""
    try:
        pipeline.compile_sources(pipeline.generate(kernel, OPTIONS), OPTIONS, folder)
    except CompileError as error:
        return error.diagnostic
    return None


def product(columns, second="f32"):
    text = f"""@logical(version=1)
def product(x: pointer(f32), y: pointer({second})):
    X = tensor(x, f32, [1, {columns}], [{columns}, 1])
    Y = tensor(y, {second}, [1, {columns}], [{columns}, 1])
    a = buffer(ub, f32, [1, {columns}])
    b = buffer(ub, {second}, [1, {columns}])
    load(a, X)
    load(b, Y)
    mul(a, a, b)
    store(X, a)
"""
    return ir.parse(text, "user.py")


def test_both_take_a_full_ub_and_reject_one_block_more():
    full, over = product(24576), product(24576 + 8)
    pipeline.lower(full, replace(OPTIONS, target="sim"))
    assert npuir.check(full, OPTIONS).status == "accepted"
    with pytest.raises(MemoryOverflowError, match="needs 196672 bytes of UB"):
        pipeline.lower(over, replace(OPTIONS, target="sim"))
    verdict = npuir.check(over, OPTIONS)
    assert (verdict.status, verdict.diagnostic.location.file) == ("rejected", "user.py")
    assert "UB overflow: it needs 196672 bytes, and there are 196608" in verdict.summary


def test_both_reject_a_product_of_mixed_types_at_its_line(tmp_path):
    kernel = product(64, "f16")
    with pytest.raises(InvalidKernelError, match="`b` of `mul` is f16, but must be f32") as ours:
        pipeline.lower(kernel, OPTIONS)
    theirs = vendors_objection(kernel, tmp_path)
    assert "same element type" in theirs.message
    assert (theirs.kind, str(theirs.location), str(ours.value.diagnostic.location)) == (
        "VENDOR_REJECTED",
        *["user.py:9"] * 2,
    )


def test_the_950_is_not_checked():
    verdict = npuir.check(product(64), pipeline.Options(find_chip("Ascend950")))
    assert (verdict.status, verdict.diagnostic.kind) == ("not checked", "NOT_CHECKED")


FLOATS, INTEGERS = {"f32", "f16", "bf16"}, {"i16", "i32", "i64"}
ONLY_THE_VENDOR_HAS = {
    **dict.fromkeys(("and", "or", "not"), FLOATS),  # On their bits. Our kernels say so with `bitcast`.
    "fma": INTEGERS,  # HIVM has none, so it is written as a product and a sum.
    "select": {"bf16"},  # Our kernels select in f32, which loses nothing.
    **dict.fromkeys(("reduce_argmax", "reduce_argmin"), INTEGERS),  # As loops on the scalar unit.
}
# It calls these under a name that its own library lacks.
ONLY_WE_HAVE = dict.fromkeys(("reduce_argmax", "reduce_argmin"), frozenset({"f32", "f16"}))
JUDGED = [
    op
    for op in npu_instructions()
    if "npuir" in op.spelling and op.dtypes and op.pipe is Pipe.V and op.name not in ("broadcast", "rem")
]


def one_call(op, dtype):
    b, operands = ir.Builder(), []

    def in_gm(view):
        return ir.View.of(ir.Tensor.dense(b.pointer("x", view.dtype), view.base.shape))

    for port in (port for port in op.ports if not port.optional):
        element = {"main": dtype, "integer": DType.I32}.get(port.dtype, port.dtype)
        if port.access is ops.Access.VALUE or (port.scalar and op.name in ("shl", "shr")):
            operands.append(ir.const(1, element))
            continue
        view = ir.View.of(b.buffer(port.name, element, (16, 1 if port.footprint is ops.Footprint.REDUCED else 64)))
        if port.access is ops.Access.READ and element is DType.MASK:
            numbers = ir.View.of(b.buffer("numbers", DType.F32, (16, 64)))
            b.call("load", numbers, in_gm(numbers))
            b.call("eq", view, numbers, numbers)
        elif port.access is ops.Access.READ:
            b.call("load", view, in_gm(view))
        operands.append(view)
    b.call(op.name, *operands, **({"axis": 1} if "axis" in op.options else {}))
    if operands[0].dtype is not DType.MASK:
        b.call("store", in_gm(operands[0]), operands[0])
    return b.finish("one_call")


@pytest.mark.parametrize("op", JUDGED, ids=lambda op: op.name)
@pytest.mark.slow
def test_the_table_has_the_dtypes_that_the_vendor_takes(op, tmp_path):
    dtypes = [DType[name.upper()] for name in sorted({*FLOATS, *INTEGERS, "i8"})]
    ours = {str(dtype) for dtype in dtypes if op.accepts(dtype, CHIP)}
    theirs = {str(dtype) for dtype in dtypes if vendors_objection(one_call(op, dtype), tmp_path) is None}
    assert (theirs - ours, ours - theirs) == (ONLY_THE_VENDOR_HAS.get(op.name, set()), ONLY_WE_HAVE.get(op.name, set()))
