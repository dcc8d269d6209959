"""Traces a jit function, for one set of specialised arguments."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from types import FunctionType

from npu_core import ir
from npu_core.chips import Chip
from npu_core.errors import InvalidKernelError, TooLargeError, UnsupportedError
from npu_core.ndarrays.program import Grid
from npu_core.tracing import statements
from npu_core.tracing.emitter import flattened
from npu_core.tracing.source import definition_of
from npu_triton.compiler.functions import OuterNames
from npu_triton.compiler.language import Triton
from npu_triton.compiler.parameters import Kind, declare
from npu_triton.errors import CompilationError, UnsupportedLanguageConstruct
from npu_triton.values import Emitter, Moves, Step


@dataclass(frozen=True)
class CompileOptions:
    """What changes a build, besides the arguments."""

    debug: bool = False
    multibuffer: bool = True
    is_simt: bool = False
    """Whether the vendor would run it as threads, which keep no blocks in UB."""
    may_overlap: bool = False
    """Whether a tensor that it writes shares its storage with another argument."""
    reached: int = 1
    """How many tensors its pointers from integers may lead into."""


@dataclass(frozen=True)
class Traced:
    kernel: ir.Kernel
    """Its parameters are those of the arguments, and then the three sizes of the grid."""
    marked: ir.Kernel | None
    """The same for a debugger, if one watches it."""
    outline: ir.Block
    """What one program does, before any clean-up and with each `Step` of the user's."""
    takes_addresses: bool
    """Whether further parameters follow: the tensors that are reached by address, and each tensor's address."""
    unfoldable: str
    """What keeps the vendor's compiler from running several programs in one block, if anything does."""
    printed: str
    """By `tl.static_print`."""


def trace(function: FunctionType, kinds: Mapping[str, Kind], chip: Chip, options: CompileOptions) -> Traced:
    source = definition_of(function, CompilationError)
    out = Emitter(ir.Builder(location=(place := source.locate(source.node))), chip, options.debug, options.reached)
    try:
        arguments = [(name, declare(out, name, kind)) for name, kind in kinds.items()]
        out.grid = Grid(out)
        statements.trace(Triton(out), source, OuterNames(function), arguments)
    except (CompilationError, TooLargeError) as error:
        raise error.at(place) from None
    except InvalidKernelError as error:
        raise as_triton_error(error) from None
    out.builder.location = place
    outline = flattened(out.builder.body)
    out.builder.body = [*ir.replace_statements(outline, Step | Moves, lambda note: ())]  # type: ignore[arg-type]
    kernel, marked = out.grid.kernels(function.__name__, options.multibuffer, options.may_overlap)
    return Traced(kernel, marked, outline, bool(out.addresses), out.unfoldable, "".join(out.printed.values()))


def as_triton_error(error: InvalidKernelError) -> CompilationError:
    """One of the core's refusals, in the class that a script catches."""
    converted = (UnsupportedLanguageConstruct if isinstance(error, UnsupportedError) else CompilationError)(*error.args)
    converted.diagnostic = error.diagnostic
    return converted
