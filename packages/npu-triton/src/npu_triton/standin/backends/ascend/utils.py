"""`triton.backends.ascend.utils`."""

from npu_core.chips import Arch, current_chip


def is_compile_on_910_95() -> bool:
    return current_chip().arch is Arch.A5
