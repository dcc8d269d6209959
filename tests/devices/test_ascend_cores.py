"""The cores' code of the target `ascend`, instantiated by g++ against a test double of PTO. Nothing is run."""

import re
import runpy
import subprocess
import sys
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

import pytest

from npu_core import ir, ops
from npu_core.chips import Arch, find_chip
from npu_core.targets.ascend.building import INCLUDE_DIR

HERE = Path(__file__).parent
KERNELS = runpy.run_path(str(HERE / "ascend_kernels.py"))
CHIPS = {Arch.A3: find_chip("Ascend910B"), Arch.A5: find_chip("Ascend950")}
ARCHITECTURES = {Arch.A3: 2201, Arch.A5: 3101}


def instantiate(all_sources, chip, unit, folder, *flags, edit=lambda text: text):
    """What g++ objects to in the kernels' code for one kind of core. The macros are those of bisheng's command."""
    files = {name: text for sources in all_sources for name, text in sources.files.items()}
    for name, text in (files | {"kernel.cpp": edit(KERNELS["translation_unit"](all_sources, unit))}).items():
        (folder / name).write_text(text)
    commands = {sources.files["call_kernel.cpp"].partition("\n")[0] for sources in all_sources}
    macros = {word for command in commands for word in command.split() if word.startswith("-D")}
    macros |= {f"-D__NPU_ARCH__={ARCHITECTURES[chip.arch]}", f"-D__DAV_{unit}__"}
    command = ["g++", "-std=c++17", "-fsyntax-only", "-Werror", "-fmax-errors=9", f"-I{HERE / 'double/cores'}"]
    done = subprocess.run([*command, *macros, *flags, "kernel.cpp"], cwd=folder, capture_output=True, text=True)
    assert bool(done.returncode) == bool(done.stderr)
    return done.stderr


SMALL = """
@placed(version=1)
def small(x: pointer(f32)):
    X = tensor(x, f32, [16, 16], [16, 1])
    a = tile(ub, f32, [16, 16], ND)
    left = tile(l0a, f16, [16, 16], {left})
    right = tile(l0b, f16, [16, 16], ZN)
    total = tile(l0c, f32, [16, 16], NZ)
    r = register(f32)
    every = register(mask)
    with cube:
        matmul(total.at(0), left.at(0), right.at(0))
    with vector:
        load(a.at(0), X)
        set_flag(0, src='MTE2', dst='V')
        add(a.at(0), a.at(0), a.at(0))
"""
IN_REGISTERS = """\
        with vector_function:
            vf_exp(r, r, every)
"""


@pytest.mark.parametrize(
    ("arch", "unit", "right", "wrong", "objection"),
    [
        (Arch.A3, "VEC", "TADD(", "TPLUS(", "TPLUS. was not declared"),
        (Arch.A3, "VEC", "TADD(a, a, a)", "TADD(a, a)", "no matching function"),
        (Arch.A3, "VEC", "TADD(a, a, a)", "TADD(a, a, a, a)", "no matching function"),
        (Arch.A3, "VEC", "npu::UB", "npu::L1", "wrong location"),
        (Arch.A3, "VEC", "float, 16, 16>", "float, 16, 16, npu::DN>", "wrong layout"),
        (Arch.A3, "VEC", "float, 16, 16>", "float, 16, 12>", "wrong shape"),
        (Arch.A3, "VEC", "float", "uint32_t", "wrong dtype"),
        (Arch.A3, "VEC", "PIPE_V, EVENT_ID0", "EVENT_ID0, PIPE_V", "cannot convert"),
        (
            Arch.A3,
            "VEC",
            "set_flag(PIPE_MTE2, PIPE_V, EVENT_ID0)",
            "get_buf(PIPE_V, 0, 0)",
            "get_buf. was not declared",
        ),
        (Arch.A3, "CUBE", "npu::L0B, half", "npu::L0B, bfloat16_t", "wrong dtype"),
        (Arch.A5, "CUBE", "#elif defined(__DAV_VEC__)", "", "wrong core"),
        (Arch.A5, "VEC", "RegTensor<float>", "RegTensor<int32_t>", "wrong dtype"),
        (
            Arch.A5,
            "VEC",
            "every, MODE_ZEROING",
            "r, MODE_ZEROING",
            "no matching function|cannot convert|could not convert",
        ),
    ],
)
def test_the_double_objects_to_a_mistake(arch, unit, right, wrong, objection, tmp_path):
    chip = CHIPS[arch]
    text = SMALL.format(left="NZ") + IN_REGISTERS if arch is Arch.A5 else SMALL.format(left="ZZ")
    small = [KERNELS["sources_of"](ir.parse(text), chip)]
    assert instantiate(small, chip, unit, tmp_path) == ""
    assert re.search(objection, instantiate(small, chip, unit, tmp_path, edit=lambda text: text.replace(right, wrong)))


@dataclass
class Instantiated:
    objections: list
    instructions: set
    """The names of those that were written."""
    functions: set
    """The qualified name and the parameters of each function whose body g++ went through."""


@pytest.fixture(scope="module")
def everything(tmp_path_factory):
    folder, found = tmp_path_factory.mktemp("cores"), Instantiated([], set(), set())
    for chip in CHIPS.values():
        all_sources = [*KERNELS["from_the_table"](chip), *KERNELS["by_hand"](chip)]
        found.instructions |= {site.op for sources in all_sources for site in sources.sites}
        for unit in ("CUBE", "VEC"):
            found.objections.append(instantiate(all_sources, chip, unit, folder, "-fdump-tree-original=bodies"))
            headings = re.findall(r"^;; Function (.*?)(?: \[with |\(null\))", (folder / "bodies").read_text(), re.M)
            found.functions |= {
                name[0] for each in set(headings) if (name := re.search(r"(?<!\S)(npu|pto)::[^(]*\(.*", each))
            }
    return found


@pytest.mark.slow
def test_all_that_the_target_writes_is_instantiated_without_an_error(everything):
    assert not any(everything.objections), "".join(everything.objections)


@pytest.mark.slow
def test_no_instruction_with_a_spelling_is_left_out(everything):
    spelled = {name for name, instruction in ops.table().items() if instruction.spelling.get("ascend")}
    assert spelled - everything.instructions == set(), "add a call to BY_HAND in ascend_kernels.py"


@pytest.mark.slow
def test_no_helper_in_the_headers_is_left_out(everything):
    """g++ checks little of a template until it is instantiated. That holds for each branch with an instruction too."""
    own = {path for instruction in ops.table().values() if (path := instruction.spelling_headers.get("ascend"))}
    text = re.sub(r"//.*", "", "".join(path.read_text() for path in {*INCLUDE_DIR.glob("*.h"), *own}))
    signatures = set(re.findall(r"^.*?NPU_FUNCTION [^(]*?(\w+)(\(.*)", re.sub(r"#define.*", "", text), re.M))
    defined = Counter(name for name, _ in {(name, rest.partition(" {")[0]) for name, rest in signatures})
    called = Counter(set(re.findall(r"\bT[A-Z_0-9]{2,}(?=[(<])", text)))
    reached = Counter(re.search(r"(\w+)\(", function)[1] for function in everything.functions)
    assert len(defined) > 70
    assert list(defined + called - reached) == [], "add a call to BY_HAND in ascend_kernels.py"


@pytest.mark.slow
def test_the_examples_of_each_front_end_are_instantiated_without_an_error(tmp_path):
    script = [HERE / "example_kernels.py", tmp_path, *(chip.name for chip in CHIPS.values())]
    subprocess.run([sys.executable, "-m", "npu_core", "run", *script], cwd=tmp_path, check=True)
    for chip in CHIPS.values():
        paths = sorted((tmp_path / chip.name).iterdir())
        all_sources = [KERNELS["sources_of"](ir.parse(path.read_text()), chip) for path in paths]
        assert len(all_sources) >= 12
        objections = "".join(instantiate(all_sources, chip, unit, tmp_path) for unit in ("CUBE", "VEC"))
        assert not objections, objections
