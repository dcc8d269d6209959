"""Every setting, declared once. Values come from the environment at the moment of use."""

from __future__ import annotations

import math
import os
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Generic, TypeVar

from npu_core import hardware, run_environment
from npu_core.errors import SettingError

__all__ = ["PATH", "RANK", "Setting", "integer"]

_ENVIRONMENT: dict[bytes, bytes] = os.environ._data  # type: ignore[attr-defined]
"""The private dictionary behind `os.environ`. Each launch looks for a change in some twenty variables, mostly unset.

A tiny kernel's launch was measured at 10 µs with this, 13 µs with libc's `getenv`, and 45 µs with `os.environb.get`.
"""

T = TypeVar("T")
T_co = TypeVar("T_co", covariant=True)


@dataclass(frozen=True)
class ValueType(Generic[T_co]):
    """How a setting's text is read. `parse` raises ValueError for text that is not `expected`."""

    expected: str
    parse: Callable[[str], T_co]


@dataclass(frozen=True)
class Setting(Generic[T]):
    """An environment variable with a type, a default and help. Empty counts as unset."""

    variable: str
    type: ValueType[T]
    default: T
    help: str
    detect: Callable[[], T | None] = lambda: None
    """What this machine calls for, in place of the default."""
    rebuilds: bool = True
    """Whether a change makes each kernel be built again at its next launch. One that is read at each use need not."""

    def text(self) -> str:
        return run_environment.get(self.variable).strip()

    def is_set(self) -> bool:
        return bool(self.text())

    def is_decided(self) -> bool:
        """Whether the user or the machine gives the value, so that a front end may not choose its own."""
        return self.is_set() or self.detect() is not None

    def get(self) -> T:
        text = self.text()
        if not text:
            detected = self.detect()
            return self.default if detected is None else detected
        try:
            return self.type.parse(text)
        except ValueError:
            raise SettingError(
                f"{self.variable} is {text!r}, but it must be {self.type.expected}",
                hint=f"correct or unset {self.variable}",
            ) from None


def watched(compute: Callable[[], T], *used: Setting[Any]) -> Callable[[], T]:
    """`compute`, remembered until one of the variables changes. It is for launches, where each microsecond counts."""
    keys = [os.fsencode(setting.variable) for setting in used]
    lookup = _ENVIRONMENT.get
    last: tuple[object, Any] = None, None

    def get() -> T:
        nonlocal last
        texts, value = last
        if texts != (now := [*map(lookup, keys)]):
            last = now, (value := compute())
        return value  # type: ignore[no-any-return]

    return get


def choice(*values: str) -> ValueType[str]:
    """One of `values`, in any case."""
    folded = [value.casefold() for value in values]
    return ValueType(f"one of {', '.join(values)}", lambda text: values[folded.index(text.casefold())])


def integer(lowest: int, highest: int) -> ValueType[int]:
    """A whole number within bounds."""

    def parse(text: str) -> int:
        if not lowest <= int(text) <= highest:
            raise ValueError(text)
        return int(text)

    return ValueType(f"a whole number from {lowest} to {highest}", parse)


def _fraction(allocator_options: str) -> float:
    pairs = (option.partition(":") for option in allocator_options.split(","))
    fraction = float({name.strip(): value for name, _, value in pairs}.get("per_process_memory_fraction", 1))
    if not 0 <= fraction <= 1:
        raise ValueError(fraction)
    return fraction


def _seconds(text: str) -> float:
    if not 0 <= float(text) < math.inf:
        raise ValueError(text)
    return float(text)


_FLAG_WORDS = ("0", "1", "false", "true", "no", "yes", "off", "on")

FLAG = ValueType("0 or 1", lambda text: _FLAG_WORDS.index(text.casefold()) % 2 == 1)
TEXT = ValueType("text", str)
PATH = ValueType("a path", lambda text: Path(os.path.expanduser(text)).absolute())

TARGET: Setting[str] = Setting(
    "NPU_TARGET",
    TEXT,
    "sim",
    "The target that builds and runs kernels. With torch_npu and a chip, the default is `ascend`.",
    lambda: "ascend" if hardware.is_ready() else None,
)
SOC: Setting[str] = Setting(
    "NPU_SOC",
    TEXT,
    "Ascend950",
    "The chip to compile for and to simulate. On the target `ascend`, the default is the one that is present.",
    lambda: hardware.chip_name() if hardware.is_ready() and TARGET.get() == "ascend" else None,
)
COMPILE_TARGET: Setting[str | None] = Setting(
    "NPU_COMPILE_TARGET", TEXT, None, "A second target that kernels are written for. `npu compile` sets it."
)
COMPILE_INBOX: Setting[str | None] = Setting(
    "NPU_COMPILE_INBOX", TEXT, None, "Set by `npu compile`: the address to which the script's processes send kernels."
)
COMPILE_CHECK = Setting("NPU_COMPILE_CHECK", FLAG, False, "Run the second target's compiler. `--check` sets it.")
SIM_MODE = Setting(
    "NPU_SIM_MODE",
    choice("fast", "step"),
    "fast",
    "`fast` fuses instructions and skips copies; `step` runs the placed program one instruction at a time.",
)
THREADS = Setting(
    "NPU_THREADS", integer(0, 1024), 0, "Host threads for the simulator. 0 follows torch's own number.", rebuilds=False
)
KERNEL_TIMEOUT = Setting(
    "NPU_KERNEL_TIMEOUT",
    ValueType("a number of seconds, 0 or more", _seconds),
    600.0,
    "Seconds after which a running kernel is stopped with an error. 0 means never.",
    rebuilds=False,
)
TASK_QUEUE = Setting(
    "TASK_QUEUE_ENABLE",
    integer(0, 2),
    1,
    "0 runs each kernel inside its launch, 1 queues the kernel, and 2 queues its tiling too.",
    rebuilds=False,
)
LAUNCH_BLOCKING = Setting(
    "ASCEND_LAUNCH_BLOCKING",
    FLAG,
    False,
    "Make each launch wait for its kernel, whatever `TASK_QUEUE_ENABLE` is.",
    rebuilds=False,
)
DEVICE_COUNT = Setting(
    "NPU_DEVICE_COUNT",
    integer(1, 16),
    8,
    "How many simulated devices torch sees. It is read when the device starts.",
    rebuilds=False,
)
MEMORY_FRACTION = Setting(
    "PYTORCH_NPU_ALLOC_CONF",
    ValueType("`name:value` pairs with commas between, and a `per_process_memory_fraction` from 0 to 1", _fraction),
    1.0,
    "Options of torch_npu's allocator. Only `per_process_memory_fraction` is read, when the device starts.",
    rebuilds=False,
)
CUDA_AS_NPU = Setting(
    "NPU_CUDA_AS_NPU",
    FLAG,
    False,
    "Send what a script does on the device `cuda` to the npu. It is read when the device starts.",
    rebuilds=False,
)
CXX = Setting("NPU_CXX", TEXT, "g++", "The C++ compiler for the host.")
HOST_ARCH = Setting(
    "NPU_HOST_ARCH", TEXT, "native", "The compiler's `-march` for simulated kernels, such as `x86-64-v3` for AVX2."
)
CACHE_DIR: Setting[Path | None] = Setting(
    "TORCHINDUCTOR_NPU_EXT_CACHE_DIR",
    PATH,
    None,
    "The kernel cache. By default `.npu_kernels_<user>` in the temporary folder.",
    rebuilds=False,
)
CACHE_LIMIT = Setting(
    "NPU_CACHE_LIMIT_MB",
    integer(0, 2**31 - 1),
    1000,
    "The megabytes that the kernel cache may hold before its least recently used entries go. 0 means no limit.",
    rebuilds=False,
)
ASCEND_HOME: Setting[Path | None] = Setting(
    "ASCEND_HOME_PATH", PATH, None, "Where CANN is installed. Its `set_env.sh` sets this."
)
WORK_PATH: Setting[Path | None] = Setting(
    "ASCEND_WORK_PATH", PATH, None, "Where PyPTO's build folders and the dumps of crashed kernels go."
)
DISABLE_CACHES = Setting(
    "TORCHINDUCTOR_FORCE_DISABLE_CACHES",
    FLAG,
    False,
    "Compile a kernel each time that it is built, even when it is cached.",
)
COMPILE_DEBUG = Setting("TORCH_COMPILE_DEBUG", FLAG, False, "torch's debug switch. It lowers the log level to `debug`.")
LAYOUT_CHECK = Setting(
    "TORCHINDUCTOR_NPU_EXT_LAYOUT_CHECK",
    FLAG,
    False,
    "Before each fused kernel, check that its inputs have the shapes and strides that it was compiled for.",
)
CHECK_PRECISION = Setting(
    "NPU_CHECK_PRECISION",
    FLAG,
    False,
    "Compare each fused kernel with its eager operators, and stop at one that differs. "
    "torch_npu's INDUCTOR_ASCEND_CHECK_ACCURACY switches it on too.",
    detect=lambda: os.environ.get("INDUCTOR_ASCEND_CHECK_ACCURACY", "") not in ("", "0") or None,
)
FALLBACK_LIST = Setting(
    "NPU_INDUCTOR_FALLBACK_LIST",
    TEXT,
    "",
    "Operators that `torch.compile` runs eagerly, such as `aten.div,aten.add.Tensor`, or `allfallback`.",
    rebuilds=False,
)
LOG_LEVEL = Setting(
    "NPU_LOG_LEVEL", choice("debug", "info", "warning", "error"), "info", "The least level to log.", rebuilds=False
)
LOG_FORMAT = Setting("NPU_LOG_FORMAT", choice("text", "json"), "text", "Log as text or as JSON lines.", rebuilds=False)
RANK = Setting(
    "RANK", integer(-1, 2**31 - 1), 0, "This process's rank, which torchrun sets, or -1. Logs carry it.", rebuilds=False
)
NODE_RANK = Setting(
    "GROUP_RANK", integer(0, 2**31 - 1), 0, "The node's rank, which torchrun sets. Nodes share no npu.", rebuilds=False
)
VISIBLE_DEVICES = Setting(
    "ASCEND_RT_VISIBLE_DEVICES",
    TEXT,
    "",
    "The simulated device only uses it to tell apart the devices of `hccl`'s ranks.",
    rebuilds=False,
)

CORE_SETTINGS: tuple[Setting[Any], ...] = tuple(value for value in list(vars().values()) if isinstance(value, Setting))


def queue_level() -> int:
    """The level of `TASK_QUEUE_ENABLE` that is in force."""
    return 0 if LAUNCH_BLOCKING.get() else TASK_QUEUE.get()
