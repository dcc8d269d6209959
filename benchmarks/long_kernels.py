"""Writes scripts whose one kernel has as many statements as are asked for, in each language and in several shapes.

Each script defines `run(x)`, which launches the kernel on a float32 tensor of `ROWS` x `COLS`.
"""

import itertools
import textwrap
from collections.abc import Iterator
from dataclasses import dataclass

ROWS, COLS = 1024, 16


@dataclass(frozen=True)
class Language:
    """Templates for a script and its statements. A tile holds one row."""

    script: str
    tile: str
    load: str
    store: str
    operations: tuple[str, ...]
    """Each computes `dst` from the tile `a` and the number `b`."""
    add: str
    loop: str = "for i{number} in T.serial(count):"
    flag: str = ""
    """Makes the pipe `dst` wait for `src`, where the author has to."""


_PYPTO = """\
import torch
import pypto_pro.language as pl

Matrix = pl.Tensor[[{rows}, {cols}], pl.DT_FP32]

@pl.jit()
def kernel(x: Matrix, y: Matrix, count: pl.DT_INT32):
    row = pl.TileType(shape=[1, {cols}], dtype=pl.DT_FP32)
    with pl.section_vector():
{body}

def run(x):
    kernel[None, 1](x, torch.empty_like(x), 2)
"""
_TILELANG = """\
import os
import torch
import tilelang
import tilelang.language as T

os.environ["TILELANG_ASCEND_MODE"] = "Developer"

@tilelang.jit(OPTIONS)
def build():
    @T.prim_func
    def kernel(x: T.Tensor(({rows}, {cols}), "float32"), y: T.Tensor(({rows}, {cols}), "float32"), count: T.int32):
        with GRID:
{body}
    return kernel

def run(x):
    build()(x, torch.empty_like(x), 2)
"""
_TORCH = """\
import torch
import inductor_npu_ext

@torch.compile
def kernel(x):
    y = []
{body}
    return y

def run(x):
    kernel(x)
"""
_AUTOMATIC = (
    "pass_configs={{tilelang.PassConfigKey.TL_ASCEND_AUTO_SYNC: True,"
    " tilelang.PassConfigKey.TL_ASCEND_MEMORY_PLANNING: True}}"
)
_EACH = f"for j in T.Parallel({COLS}): "


def _tilelang(options: str, grid: str) -> str:
    return _TILELANG.replace("OPTIONS", options).replace("GRID", grid)


LANGUAGES = {
    "pypto": Language(
        _PYPTO,
        tile="{name} = pl.make_tile(row, addr={address})",
        load="pl.load({name}, x, [{row}, 0])",
        store="pl.store(y, {name}, [{row}, 0])",
        operations=("pl.add({dst}, {a}, {b})", "pl.mul({dst}, {a}, {b})", "pl.minimum({dst}, {a}, {b})"),
        add="pl.add({dst}, {a}, {b})",
        loop="for i{number} in pl.range(0, count):",
        flag="\n".join(
            f"pl.system.{op}(set_pipe=pl.PipeType.{{src}}, wait_pipe=pl.PipeType.{{dst}}, event_id=0)"
            for op in ("sync_src", "sync_dst")
        ),
    ),
    "npuir": Language(
        _tilelang('target="npuir"', "T.Kernel(1, is_npu=True) as (cid, _)"),
        tile=f'{{name}} = T.alloc_shared((1, {COLS}), "float32")',
        load="T.copy(x[{row}, 0], {name})",
        store="T.copy({name}, y[{row}, 0])",
        operations=("T.vadd({a}, {b}, {dst})", "T.vmul({a}, {b}, {dst})", "T.vmin({a}, {b}, {dst})"),
        add="T.vadd({a}, {b}, {dst})",
    ),
    "atree": Language(
        _tilelang(_AUTOMATIC, "T.Kernel(1, is_npu=True) as (cid, vid)"),
        tile=f'{{name}} = T.alloc_ub((1, {COLS}), "float32")',
        load=f"T.copy(x[vid * {ROWS // 2} + {{row}}, 0], {{name}})",
        store=f"T.copy({{name}}, y[vid * {ROWS // 2} + {{row}}, 0])",
        operations=("T.tile.add({dst}, {a}, {b})", "T.tile.mul({dst}, {a}, {b})", "T.tile.min({dst}, {a}, {b})"),
        add="T.tile.add({dst}, {a}, {b})",
    ),
    "gpu": Language(
        _tilelang("", f"T.Kernel(1, threads={COLS}) as block"),
        tile=f'{{name}} = T.alloc_shared((1, {COLS}), "float32")',
        load="T.copy(x[{row}, 0], {name})",
        store="T.copy({name}, y[{row}, 0])",
        operations=tuple(
            f"{_EACH}{{dst}}[0, j] = {value}"
            for value in ("{a}[0, j] + {b}", "{a}[0, j] * {b}", "T.min({a}[0, j], {b})")
        ),
        add=_EACH + "{dst}[0, j] = {a}[0, j] + {b}[0, j]",
    ),
    "inductor": Language(
        _TORCH,
        tile="",
        load="{name} = x[{row}]",
        store="y.append({name})",
        operations=("{dst} = {a} + {b}", "{dst} = {a} * {b}", "{dst} = {a}.clamp(max={b})"),
        add="{dst} = {a} + {b}",
        loop="",
    ),
}


def _tile(language: Language, number: int) -> str:
    return language.tile.format(name=f"t{number}", address=number * COLS * 4)


def _operation(language: Language, number: int) -> str:
    """No two have the same constant, so a compiler cannot save work by finding repeats."""
    template = language.operations[number % len(language.operations)]
    return template.format(dst="t0", a="t0", b=1 + number / 4096)


def chain(language: Language) -> Iterator[str]:
    """One tile, changed again and again."""
    return (_operation(language, number) for number in itertools.count())


def tiles(language: Language) -> Iterator[str]:
    """Each result gets a tile of its own, and half of the tiles stay live."""
    for number in itertools.count(1):
        yield _tile(language, number)
        yield language.add.format(dst=f"t{number}", a=f"t{number - 1}", b=f"t{number // 2}")
        if number % 25 == 0:
            yield language.add.format(dst="t0", a="t0", b=f"t{number}")


def branches(language: Language) -> Iterator[str]:
    """Small loops and branches, one after another."""
    for number in itertools.count(step=2):
        yield f"{language.loop.format(number=number)}\n    {_operation(language, number)}"
        yield f"if count > {number}:\n    {_operation(language, number + 1)}"


def copies(language: Language) -> Iterator[str]:
    """Each row is loaded, changed and stored, which needs sync between three pipes."""
    for number in itertools.count(1):
        yield "\n".join(
            (
                language.flag.format(src="V", dst="MTE2"),
                language.load.format(name="t0", row=number % (ROWS // 2)),
                language.flag.format(src="MTE2", dst="V"),
                _operation(language, number),
                language.flag.format(src="V", dst="MTE3"),
                language.store.format(name="t0", row=number % (ROWS // 2)),
                language.flag.format(src="MTE3", dst="V"),
            )
        )


SHAPES = {shape.__name__: shape for shape in (chain, tiles, branches, copies)}


def can_write(language: str, shape: str) -> bool:
    return shape != "branches" or bool(LANGUAGES[language].loop)


def script(language_name: str, shape: str, statements: int) -> str:
    language = LANGUAGES[language_name]
    lines: list[str] = []
    parts = SHAPES[shape](language)
    while len(lines) < statements:
        lines += filter(None, next(parts).splitlines())
    first = _tile(language, 0), language.load.format(name="t0", row=0), language.flag.format(src="MTE2", dst="V")
    last = language.flag.format(src="V", dst="MTE3"), language.store.format(name="t0", row=0)
    # The body stands inside the last block that the script opens before it.
    opening = [line for line in language.script.partition("{body}")[0].splitlines() if line.endswith(":")][-1]
    indent = " " * (len(opening) - len(opening.lstrip()) + 4)
    return language.script.format(
        rows=ROWS, cols=COLS, body=textwrap.indent("\n".join((*first, *lines, *last)), indent)
    )
