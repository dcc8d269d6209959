"""The chip table: cores, on-chip memories, pipes, and the sizes and limits of the hardware.

The simulator's C++ takes its copy from `npu/chip.h`, which a test holds equal to this.
"""

from __future__ import annotations

import enum
import re
import warnings
from collections.abc import Mapping
from dataclasses import dataclass, field

from npu_core import hardware, settings
from npu_core.errors import TargetError, UnknownChipError

__all__ = ["CHIPS", "Arch", "Chip", "Pipe", "Space", "current_chip", "find_chip"]

KIB = 1024
GIB = KIB**3

BLOCK_BYTES = 32
"""The unit in which the chip moves and aligns data."""
VECTOR_BYTES = 256
"""What the vector unit works on at once: one repeat of an instruction, or one register of the 950."""
FRACTAL_ROWS = 16
"""The cube unit keeps a matrix in fractals. One of an input has this many rows, each a block long."""
FRACTAL_BYTES = FRACTAL_ROWS * BLOCK_BYTES

SUBBLOCKS = 2
"""The vector cores that go with each cube core."""
MAX_BLOCKS = 65535
"""The largest block_dim of a launch."""
MAX_SIMT_THREADS = 2048
WARP_SIZE = 32
MAX_VECTOR_LOOP_ITERATIONS = 65535
"""A loop in a vector function counts in 16 bits."""

FLAG_IDS = 16
"""The flag ids of a pair of pipes that the IR and the simulator take, because PyPTO Pro's docs allow them."""
HARDWARE_FLAG_IDS = 8
"""The flag ids that code for a chip can name, `EVENT_ID0` to `EVENT_ID7`. The `ascend` target renumbers the others."""
FREE_FLAG_IDS = 6
"""The flag ids that every chip leaves free for a kernel. Pipelined loops take theirs from these."""
MUTEX_IDS = 32
EVENT_IDS = 16
"""The ids of cross-core events. In a unicast, a cube core has this many for each of its vector cores."""
FREE_EVENT_IDS = 11
"""The event ids that passes may take. The vendor's library keeps the others for its own barriers."""
MAX_PENDING_EVENTS = 15
"""The sets of one cross-core event that its counter holds, by Ascend C's manual for `CrossCoreSetFlag`."""
CACHE_LINE_BYTES = 64
"""The scalar unit's data cache writes GM back in lines of this size, and no core sees another's cache."""
LONG_VECTOR_REPEATS = 16
"""PTOAS, the vendor's assembler, drops some barriers after a vector instruction with at least this many repeats."""
LONG_MATMUL_FRACTALS = 10
"""The vendor's matmul libraries put a barrier only after a product whose result has fewer fractals than this."""


class Space(enum.StrEnum):
    """A memory. The simulator's `npu::Space` lists the same names in the same order."""

    GM = "gm"
    UB = "ub"
    L1 = "l1"
    L0A = "l0a"
    L0B = "l0b"
    L0C = "l0c"
    BIAS = "bias"
    SCALING = "scaling"
    SCALE_LEFT = "scale_left"
    SCALE_RIGHT = "scale_right"


class Pipe(enum.StrEnum):
    """An instruction queue of a core. `ALL` appears only in barriers."""

    S = "S"
    V = "V"
    M = "M"
    MTE1 = "MTE1"
    MTE2 = "MTE2"
    MTE3 = "MTE3"
    FIX = "FIX"
    ALL = "ALL"


class Unit(enum.StrEnum):
    """A kind of core."""

    VECTOR = "vector"
    CUBE = "cube"

    @property
    def other(self) -> Unit:
        return Unit.CUBE if self is Unit.VECTOR else Unit.VECTOR


UNIT_OF_PIPE: Mapping[Pipe, Unit] = {Pipe.V: Unit.VECTOR, Pipe.M: Unit.CUBE, Pipe.MTE1: Unit.CUBE, Pipe.FIX: Unit.CUBE}
"""The pipes that only one kind of core has. Both kinds have the others."""


class Arch(enum.StrEnum):
    """A generation of chips with one instruction set."""

    A3 = "a3"
    """The 910B and the 910_93."""
    A5 = "a5"
    """The 950."""


@dataclass(frozen=True)
class Chip:
    name: str
    arch: Arch
    cube_cores: int
    soc_version: int
    """What `torch_npu.npu.get_soc_version()` gives."""
    memory: Mapping[Space, int] = field(compare=False, repr=False)
    """Bytes of each on-chip memory, for one core."""
    l2_bytes: int = field(compare=False, repr=False)
    clock_mhz: int = field(compare=False, repr=False)
    gm_bytes_per_cycle: int = field(compare=False, repr=False)
    """What device memory delivers for each cube core and its vector cores, by PyPTO's platform files."""

    gm_bytes: int = field(compare=False, repr=False)
    """The size of device memory."""

    @property
    def vector_cores(self) -> int:
        return SUBBLOCKS * self.cube_cores

    def launch_cycles(self, share_of_cores: float = 1) -> int:
        """A launch's own cost on the device, by the cycle model: to start the cores, and to report their end."""
        microseconds = _LAUNCH_MICROSECONDS + min(share_of_cores, 1) * _MICROSECONDS_TO_START_ALL_CORES
        return round(microseconds * self.clock_mhz)

    @property
    def has_strided_dma(self) -> bool:
        """Whether one transfer can pack elements that are not neighbours in GM."""
        return self.arch is Arch.A5

    @property
    def has_mutexes(self) -> bool:
        return self.arch is Arch.A5

    @property
    def has_vector_regions(self) -> bool:
        """Whether its vector cores run vector functions and SIMT threads."""
        return self.arch is Arch.A5

    @property
    def in_order_pipes(self) -> frozenset[Pipe]:
        """The pipes that need no barrier between two instructions that depend on each other."""
        return frozenset({Pipe.S, Pipe.V} if self.arch is Arch.A5 else {Pipe.S})

    def can_run(self, other: Chip) -> bool:
        """Whether kernels that are built for another chip run on this one."""
        return self.arch is other.arch and self.cube_cores >= other.cube_cores

    def alignment(self, space: Space) -> int:
        return FRACTAL_BYTES if space is Space.L0C else BLOCK_BYTES


_CUBE_INPUTS = {Space.L1: 512 * KIB, Space.L0A: 64 * KIB, Space.L0B: 64 * KIB}
_MEMORY = {
    Arch.A3: {Space.UB: 192 * KIB, **_CUBE_INPUTS, Space.L0C: 128 * KIB, Space.BIAS: KIB, Space.SCALING: 2 * KIB},
    Arch.A5: {Space.UB: 248 * KIB, **_CUBE_INPUTS, Space.L0C: 256 * KIB, Space.BIAS: 4 * KIB, Space.SCALING: 4 * KIB},
}
_MEMORY[Arch.A3] |= {Space.SCALE_LEFT: 0, Space.SCALE_RIGHT: 0}
_MEMORY[Arch.A5] |= {Space.SCALE_LEFT: 4 * KIB, Space.SCALE_RIGHT: 4 * KIB}
_LAUNCH_MICROSECONDS, _MICROSECONDS_TO_START_ALL_CORES = 1.7, 5.0
_GM_BYTES_PER_CYCLE = {Arch.A3: 32, Arch.A5: 31}

# The names and versions are torch_npu's (NpuVariables.h), and the core counts AscendNPU-IR's (NPUTargetSpec.td).
_A3_MODELS = [
    ("Ascend910B1", 24, 220),
    ("Ascend910B2", 24, 221),
    ("Ascend910B2C", 24, 222),
    ("Ascend910B3", 20, 223),
    ("Ascend910B4", 20, 224),
    ("Ascend910B4-1", 20, 225),
    ("Ascend910_9391", 24, 250),
    ("Ascend910_9392", 24, 251),
    ("Ascend910_9381", 24, 252),
    ("Ascend910_9382", 24, 253),
    ("Ascend910_9372", 20, 254),
    ("Ascend910_9362", 20, 255),
    ("Ascend910_9363", 20, 256),  # PyPTO's platform file gives it 24. Too many cores would hang a barrier.
]
_A5_MODELS = {
    4: "PR_950z",
    8: "DT_950x DT_950y",
    28: "PR_9579 PR_9579x PR_957a PR_957b PR_957bx PR_957c PR_957d"
    " DT_9571 DT_9572 DT_9572x DT_9573 DT_9574 DT_9575 DT_9576 DT_9577 DT_9578",
    32: "PR_9589 PR_958a PR_958b PR_958bx PR_958c PR_958d"
    " DT_9581 DT_9581x DT_9582 DT_9582x DT_9583 DT_9584 DT_9585 DT_9586 DT_9587 DT_9588",
    36: "PR_9599 PR_959a PR_959b DT_9591 DT_9592 DT_9595 DT_9596 DT_95A1 DT_95A2",
}
"""What follows `Ascend950` in each name, by the number of cube cores."""
_A5_VERSION = 260
_GM_GIB = {
    16: "950DT_950y",
    24: "950DT_950x 950PR_950z",
    32: "910B4 910B4-1 910_9363",
    56: "950DT_9578 950DT_9588",
    64: "950DT_9576 950DT_9586 950DT_9596",
    84: "950DT_9574 950DT_9577 950DT_9584 950DT_9587 950PR_957c",
    96: "950DT_9572 950DT_9572x 950DT_9575 950DT_9582 950DT_9582x 950DT_9585 950DT_9592 950DT_9595 950DT_95A2"
    " 950PR_957d",
    112: "950PR_957b 950PR_957bx 950PR_958b 950PR_958bx",
    126: "950DT_9573 950DT_9583",
    144: "950DT_9571 950DT_9581 950DT_9581x 950DT_9591 950DT_95A1",
}
"""The models by the `memory_size` in the platform files of CANN's runtime, but for those with the usual size."""
_USUAL_GM_GIB = {Arch.A3: 64, Arch.A5: 128}
_L2_MIB = {
    16: "950PR_950z",
    32: "950DT_950x 950DT_950y",
    96: "910B4 950PR_957d",
    112: "950DT_9573 950DT_9574 950DT_9577 950DT_9578 950DT_9583 950DT_9584 950DT_9587 950DT_9588"
    " 950PR_957b 950PR_957bx 950PR_957c 950PR_958b",
    168: "910B4-1 910_9362 910_9363",
}
"""Likewise by `l2_size`."""
_USUAL_L2_MIB = {Arch.A3: 192, Arch.A5: 128}
_CLOCK_MHZ = {
    1500: "910B4 910B4-1 910_9362 910_9363",
    1800: "910B2 910B2C 910B3 910_9372 910_9381 910_9382"
    " 950DT_9591 950DT_9592 950DT_9595 950DT_9596 950DT_95A1 950DT_95A2 950PR_9599",
}
"""Likewise by `cube_freq`."""
_USUAL_CLOCK_MHZ = {Arch.A3: 1850, Arch.A5: 1650}
_UNSUPPORTED = {
    "first-generation 910": ("Ascend910PremiumA", "Ascend910ProA", "Ascend910A", "Ascend910ProB", "Ascend910B"),
    "310P": ("Ascend310P", *(f"Ascend310P{model}" for model in (1, 2, 3, 4, 5, 7))),
    "310B": ("Ascend310B", *(f"Ascend310B{model}" for model in (1, 2, 3, 4))),
}
"""The other chips that torch_npu knows. `Ascend910B` is one only as the runtime's answer: a user means the family."""


def _chip(name: str, arch: Arch, cores: int, version: int) -> Chip:
    def look_up(table: Mapping[int, str], usual: Mapping[Arch, int]) -> int:
        listed = (figure for figure, models in table.items() if name.removeprefix("Ascend") in models.split())
        return next(listed, usual[arch])

    l2_bytes, gm_bytes = look_up(_L2_MIB, _USUAL_L2_MIB) << 20, look_up(_GM_GIB, _USUAL_GM_GIB) * GIB
    rates = look_up(_CLOCK_MHZ, _USUAL_CLOCK_MHZ), _GM_BYTES_PER_CYCLE[arch]
    return Chip(name, arch, cores, version, _MEMORY[arch], l2_bytes, *rates, gm_bytes)


CHIPS: Mapping[str, Chip] = {name: _chip(name, Arch.A3, cores, version) for name, cores, version in _A3_MODELS} | {
    f"Ascend950{model}": _chip(f"Ascend950{model}", Arch.A5, cores, _A5_VERSION)
    for cores, models in _A5_MODELS.items()
    for model in models.split()
}

_FAMILIES = {"Ascend910B": "Ascend910B1", "Ascend910_93": "Ascend910_9391", "Ascend950": "Ascend950PR_9589"}


def known_names() -> list[str]:
    """The families, then the chips."""
    return [*_FAMILIES, *CHIPS]


def _model(name: str) -> str:
    return name.strip().casefold().removeprefix("ascend")


_NAME_OF_MODEL = {_model(name): name for name in known_names()}


def find_chip(name: str, source: str = "") -> Chip:
    """Look a chip or a family up. Case and the prefix `Ascend` do not matter."""
    wanted = _model(name)
    if known := _NAME_OF_MODEL.get(wanted):
        return CHIPS[_FAMILIES.get(known, known)]
    if wanted.startswith("950"):  # torch_npu takes every such name.
        return _unlisted_950("Ascend" + name.strip()[-len(wanted) :])
    named = repr(name) + (f" in {source}" if source else "")
    kind = _unsupported_kind(name)
    raise UnknownChipError(
        f"the chip {named} is a {kind}, which the toolkit does not support" if kind else f"unknown chip {named}",
        hint=f"name a family ({', '.join(_FAMILIES)}) or one of {', '.join(CHIPS)}",
    )


def present_chip() -> Chip:
    """The chip that CANN's runtime has found in this machine."""
    name = hardware.chip_name() or ""
    if kind := _unsupported_kind(name):
        raise TargetError(
            f"this machine's chip, the {name}, is a {kind}, which the toolkit does not support",
            hint=f"kernels need a 910B1 to 910B4, a 910_93 or a 950; {settings.TARGET.variable}=sim simulates one",
        )
    try:
        return find_chip(name)
    except UnknownChipError:
        raise UnknownChipError(
            f"the toolkit does not know this machine's chip, the {name}",
            hint=f"if it is a 910B, 910_93 or 950, name a like one in {settings.SOC.variable}",
        ) from None


def current_chip() -> Chip:
    """The chip that `NPU_SOC` names. Without it, that is the one present on the target `ascend`, or else a 950."""
    if not settings.SOC.is_set() and settings.SOC.is_decided():
        return present_chip()
    return find_chip(settings.SOC.get(), settings.SOC.variable)


def _unsupported_kind(name: str) -> str | None:
    return next((kind for kind, names in _UNSUPPORTED.items() if _model(name) in map(_model, names)), None)


def _unlisted_950(name: str) -> Chip:
    """It gets the fewest cores of the listed models of its series, such as `_958`, or else of any 950."""
    series = re.search(r"_95\w", name)
    like = [cores for cores, models in _A5_MODELS.items() if series and series[0].casefold() in models.casefold()]
    cores = min(like or _A5_MODELS)
    warnings.warn(f"The {name} is not in the chip table. It is assumed to have {cores} cube cores.", stacklevel=1)
    return _chip(name, Arch.A5, cores, _A5_VERSION)
