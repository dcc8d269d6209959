import platform
import textwrap

import pytest


@pytest.fixture
def baseline_arch():
    """A `-march` with none of the vector instructions that the simulator has intrinsics for."""
    return "x86-64" if platform.machine() == "x86_64" else "armv8-a"


@pytest.fixture
def parse():
    """Read a kernel from indented text, whose first line is line 1 of `kernel.ir`."""
    from npu_core import ir

    return lambda text: ir.parse(textwrap.dedent(text).lstrip("\n"), "kernel.ir")
