"""Under `npu run`: writes the IR of the examples' kernels to `FOLDER/CHIP/`, for each chip that follows the folder.

No kernel is built or run, since that takes minutes. So the examples' own checks of their results are skipped.
"""

import os
import runpy
import sys
from pathlib import Path

import torch

from npu_core import ir
from npu_core.chips import Arch, find_chip
from npu_core.pipeline import Artifact, Sources, stages
from npu_inductor import runtime

EXAMPLES = Path(__file__).parents[2] / "examples"
texts = []


def skip(*args, **options):
    pass


def note(kernel, options, lower=stages.lower):
    texts.append(ir.to_text(kernel))
    return lower(kernel, options)


def keep_unbuilt(kernel, options, unlowered):
    artifact = Artifact(kernel, options, Sources({}, "empty.so", "", ()), Path.cwd(), None)
    artifact.library.touch()  # PyPTO Pro copies it to its build folder.
    return stages.CompiledKernel(artifact, skip)


def keep_inductors_unbuilt(namespace):
    found = {name: value for name, value in namespace.items() if isinstance(value, runtime.Kernel)}
    texts.extend(kernel.text for kernel in found.values())
    namespace.update(dict.fromkeys(found, skip))


def examples_for(chip):
    """Those of PyPTO Pro are written for the 950, and `exception_dump` waits for its fault."""
    folders = ["tilelang/atree", "tilelang/npuir", "tilelang/npu", "triton-ascend"]
    folders += ["pypto"] if chip.arch is Arch.A5 else []
    paths = [path for folder in folders for path in sorted((EXAMPLES / folder).glob("*.py"))]
    return [EXAMPLES / "add_sum.py", *(path for path in paths if path.stem != "exception_dump")]


def main(folder, *chips):
    stages.lower, stages.build_lowered, runtime.load_kernels = note, keep_unbuilt, keep_inductors_unbuilt
    torch.testing.assert_close = torch.allclose = lambda *args, **options: True
    for chip in chips:
        os.environ["NPU_SOC"] = chip
        Path(folder, chip).mkdir()
        torch.compiler.reset()
        for example in examples_for(find_chip(chip)):
            texts.clear()
            sys.argv = [str(example)]
            runpy.run_path(str(example), run_name="__main__")
            assert texts, f"{example} has no kernel"
            for number, text in enumerate(dict.fromkeys(texts)):
                Path(folder, chip, f"{example.parent.name}_{example.stem}_{number}.ir").write_text(text)


if __name__ == "__main__":
    main(*sys.argv[1:])
