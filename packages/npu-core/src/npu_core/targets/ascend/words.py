"""What the words of a spelling stand for. Each is declared when it is first asked for."""

from __future__ import annotations

from dataclasses import dataclass, field
from string import Template

from npu_core import ir, ops
from npu_core.analysis.outline import Step
from npu_core.chips import Arch, Chip
from npu_core.errors import NoSpellingError, PluginError
from npu_core.ir import DType
from npu_core.ops import cpp
from npu_core.ops.pto.tiles import TRANSPOSED
from npu_core.targets.ascend import windows
from npu_core.targets.ascend.forms import SCRATCH_WORDS, scratch_type
from npu_core.targets.ascend.lines import MappedWriter
from npu_core.targets.ascend.scalars import Scalars, element_type

_PREFIXES = ("bits_", "whole_", "scalar_", "row_", "col_", "T_")


@dataclass
class CoreCode:
    """The code of one kind of core, as far as it has been written."""

    unit: ir.Unit
    is_mixed: bool
    chip: Chip
    out: MappedWriter
    spell: Scalars
    ranges: ir.Ranges
    declared: dict[ir.Window, str] = field(default_factory=dict)
    """Windows that are in scope, and whose variables have not changed."""
    borrowed: dict[str, ir.Expr] = field(default_factory=dict)
    """The addresses of the next call's scratch tiles, by their words."""
    tracks_depths: bool = False


class Words:
    """The words of one call. `given` overrides them."""

    def __init__(self, core: CoreCode, step: Step, bound: ops.Bound) -> None:
        self._core, self._step, self._bound = core, step, bound
        self.given: dict[str, str] = {}
        self._pending: list[str] = []

    def fill_in(self, code: str) -> str:
        template = Template(code)
        return template.substitute({word: self[word] for word in template.get_identifiers()})

    def declare(self) -> None:
        """Write the declarations of the words so far."""
        if self._pending:
            self._core.out.add(" ".join(self._pending))
            self._pending = []

    def __getitem__(self, word: str) -> str:
        bound, core = self._bound, self._core
        if word in self.given:
            return self.given[word]
        if bound.get(word) is not None:
            return self._operand(word, "")
        if word in bound.attributes:
            value = bound.attributes[word]
            # One of the declared choices is a word of C++. Any other text is the user's, and stays text.
            is_word = isinstance(value, str) and bool(bound.instruction.options[word].choices)
            return str(value) if is_word else cpp.literal(value)
        match word:
            case "T" if bound.dtype is not None:
                return element_type(bound.dtype)
            case "block" if core.unit is ir.Unit.CUBE:
                return "nullptr"
            case _ if word in SCRATCH_WORDS:
                assert word in core.borrowed, "`lend-scratch` runs on each kernel that is lowered for this target"
                return self.window(ir.Tile.whole(word, scratch_type(word, bound), core.borrowed[word]))
            case "depths":
                core.tracks_depths = True
                return word
            case "keeps_rest":
                return cpp.literal(self._is_rest_read())
            case "cores_of_kernel":
                return "SyncCoreType::" + ("Mix" if core.is_mixed else f"AI{core.unit.name[0]}Only")
            case "printed_values":
                values = (argument.value for argument in bound.arguments if argument.port.variadic)
                return ", ".join(f"npu::printable({core.spell(v)})" for v in values if isinstance(v, ir.Expr))
        prefix = next((prefix for prefix in _PREFIXES if word.startswith(prefix)), "")
        return self._operand(word.removeprefix(prefix), prefix)

    def tile(self, port: str) -> ir.Tile:
        window = self._bound.window(port)
        assert isinstance(window, ir.Tile)
        return window

    def window(self, window: ir.Window) -> str:
        """The name of a variable that holds a window."""
        core = self._core
        if window.dtype.is_coded and core.chip.arch is Arch.A3:
            raise NoSpellingError(
                f"it has no type for the {window.dtype} of `{window.name}`", hint="use its bytes as u8"
            )
        if window not in core.declared:
            text, conditions = windows.construction(window, core.spell)
            name = core.spell.names.fresh(window.name if isinstance(window, ir.Tile) else f"{window.name}_gm")
            self._pending += [f"npu::require({core.spell(condition)});" for condition in conditions]
            self._pending.append(f"auto {name} = {text};")
            core.declared[window] = name
        return core.declared[window]

    def _operand(self, port: str, prefix: str) -> str:
        bound, spell = self._bound, self._core.spell
        is_transposed = bound.get(port) is None and port.startswith(TRANSPOSED)
        name = port.removeprefix(TRANSPOSED) if is_transposed else port
        values = [argument.value for argument in bound.arguments if argument.port.name == name]
        if not values:
            raise PluginError(f"the spelling of `{bound.call.op}` has the unknown word `${prefix}{port}`")
        texts = []
        for value in values:
            window = ir.window_of(value)
            window = window.transposed() if window is not None and is_transposed else window
            if prefix == "T_":
                texts.append(element_type(value.dtype))
            elif isinstance(value, ir.Expr):
                texts.append(self._scalar(value, as_element=prefix != "scalar_"))
            elif isinstance(window, ir.Tile) and prefix in ("whole_", "row_", "col_"):
                origin = window.row if prefix == "row_" else window.col
                texts.append(self.window(windows.whole(window)) if prefix == "whole_" else spell(origin))
            else:
                assert window is not None
                if prefix == "bits_":
                    conditions = map(spell, windows.evenness_conditions(window))
                    self._pending += [f"npu::require({condition});" for condition in conditions]
                texts.append(self.window(windows.as_bits(window) if prefix == "bits_" else window))
        return ", ".join(texts)

    def _scalar(self, value: ir.Expr, as_element: bool) -> str:
        text = self._core.spell(value)
        if value.dtype is DType.BOOL and self._bound.dtype is DType.MASK:
            return f"uint8_t(({text}) ? 0xff : 0)"
        if not as_element or value.dtype is DType.F32 or (value.dtype.is_integer and value.dtype.bits < 64):
            return text
        kind = element_type(value.dtype)
        return f"npu::element_of<{kind}>({text})" if value.dtype.is_float else f"{kind}({text})"

    def _is_rest_read(self) -> bool:
        """Whether anything may read what follows the window of `dst` in its last block."""
        dst, write = self.tile("dst"), self._step.uses[0]
        cols, col = ir.static(dst.cols), ir.static(dst.col)
        if cols is not None and (cols % dst.type.block == 0 or (col is not None and col + cols >= dst.type.cols)):
            return False
        same = write.window, write.window.transposed()
        return any(read.only_seen is None or read.window not in same for read in write.seen_by)
