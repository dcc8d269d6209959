"""What names in a kernel stand for at run time, and the emitter that they are written with."""

from __future__ import annotations

import dataclasses
import functools
import inspect
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from types import MethodType
from typing import Any, ClassVar

from npu_core import ir
from npu_core.chips import Arch, Chip
from npu_core.ndarrays.emitter import ArrayEmitter
from npu_core.ndarrays.program import Grid
from npu_core.ndarrays.value import NdArray
from npu_core.tracing.refusals import Reason, TraceError
from npu_core.tracing.values import RuntimeValue, Scalar, Value
from npu_triton import dtypes
from npu_triton.errors import CompilationError, UnsupportedLanguageConstruct

MAX_ELEMENTS = 1 << 20
"""In one block."""
NOWHERE = -1
"""The origin of a pointer that was made from an integer, and leads into no tensor."""


@dataclass(frozen=True)
class Argument:
    """A tensor that the launch passes."""

    pointer: ir.Pointer
    size: ir.Var
    """The bytes from its first element to the end of its storage."""

    def line_of(self, held_as: ir.DType) -> ir.Tensor:
        """All that it reaches, as one axis of elements."""
        return ir.Tensor(self.pointer, held_as, (self.size // held_as.bytes_for(1),), (ir.ONE,))


@dataclass(frozen=True, slots=True)
class Step(ir.Statement):
    """An operator or a built-in as the user wrote it. It is only for the verdict on UB, and is not built."""

    name: str
    arguments: Mapping[str, Any]
    results: tuple[Tensor, ...]
    target: str
    """The variable that its line assigns."""

    @property
    def first(self) -> Any:
        return next(iter(self.arguments.values()))

    @property
    def dtype(self) -> ir.DType:
        """That of its first result."""
        return self.results[0].array.dtype

    @property
    def tensors(self) -> list[Tensor]:
        return _tensors_in(tuple(self.arguments.values()))


@dataclass(frozen=True, slots=True)
class Moves(ir.Statement):
    """On a way into a join: each block after the join, with what it is on this way. Like a `Step`, it is not built."""

    pairs: tuple[tuple[NdArray, NdArray], ...]


def _tensors_in(value: Value) -> list[Tensor]:
    if isinstance(value, tuple):
        return [tensor for part in value for tensor in _tensors_in(part)]
    return [value] if isinstance(value, Tensor) else []


class Emitter(ArrayEmitter):
    grid: Grid
    inline: Callable[..., Value]
    """Traces a call of a jit function from the built-in that is being lowered."""

    def __init__(self, builder: ir.Builder, chip: Chip, debug: bool, reached: int) -> None:
        super().__init__(builder, chip)
        self.debug, self._reached = debug, reached
        self.arguments: list[Argument] = []
        self.is_result_used = True
        """Whether the built-in that is being lowered is more than a statement of its own."""
        self.unfoldable = ""
        """What keeps the vendor's compiler from running several programs in one block, if anything does."""
        self.printed: dict[object, str] = {}
        """The lines of `tl.static_print`. A loop's body can be traced several times, and prints once."""
        self.addresses: list[ir.Var] = []
        """That of each of `arguments`, once the kernel has cast between a pointer and an integer."""

    def add_argument(self, name: str, held_as: ir.DType) -> int:
        self.arguments.append(Argument(self.builder.pointer(name, held_as), self.builder.scalar(f"{name}_bytes")))
        return len(self.arguments) - 1

    def reached_by_address(self) -> range:
        """The arguments that pointers from integers may lead into. The first call adds them, and all the addresses."""
        if not self.addresses:
            for _ in range(self._reached):
                self.add_argument("by_address", ir.DType.U8)
            self.addresses = [self.builder.scalar(f"{one.pointer.name}_address") for one in self.arguments]
        return range(len(self.arguments) - self._reached, len(self.arguments))

    def noted(self, name: str, arguments: Mapping[str, Value], result: Value) -> Value:
        """Put an operation on blocks, or a write, into the trace as a `Step`, and give its result."""
        step = Step(name, arguments, tuple(_tensors_in(result)), self.target, location=self.builder.location)
        if name.startswith(("store", "atomic")) or any(tensor.shape for tensor in (*step.tensors, *step.results)):
            self.builder.body.append(step)
        return result

    def note_moves(self, moves: Sequence[tuple[NdArray, NdArray]]) -> None:
        self.builder.body.append(Moves(tuple(move for move in moves if move[0].axes)))

    def held_as(self, dtype: dtypes.dtype) -> ir.DType:
        """The IR's dtype for one that the chip has."""
        if dtype.held_as is None or (dtype.is_fp8() and self.chip.arch is Arch.A3):
            hint = "use float32" if dtype.is_fp64() else "only the Ascend950 has fp8, as float8e4nv and float8e5"
            raise UnsupportedLanguageConstruct(f"the {self.chip.name} has no {dtype}", hint=hint, kind="WRONG_DTYPE")
        return dtype.held_as


class Builtin:
    """A function of the language. `lower` takes the emitter, and then the arguments of the call."""

    def __init__(self, lower: Callable[..., Value], name: str | None = None) -> None:
        self.lower, self.__name__, self.__doc__ = lower, name or lower.__name__.rstrip("_"), lower.__doc__

    @functools.cached_property
    def signature(self) -> inspect.Signature:
        return inspect.Signature(list(inspect.signature(self.lower).parameters.values())[1:])

    def __call__(self, *args: object, **kwargs: object) -> Any:
        hint = "call it from a function that has @triton.jit, and launch that as kernel[grid](...)"
        raise CompilationError(f"`{self.__name__}` runs only inside a kernel", hint=hint)

    def __repr__(self) -> str:
        return f"<Triton's {self.__name__}>"


METHODS: dict[str, Builtin] = {}
"""The built-ins that are also methods of a tensor."""


def method(lower: Callable[..., Value], name: str | None = None) -> Builtin:
    """A built-in that a tensor has as a method too."""
    builtin = Builtin(lower, name)
    METHODS[builtin.__name__] = builtin
    return builtin


def missing(name: str, hint: str) -> Builtin:
    """A function that Triton-Ascend has, and the toolkit does not."""

    def refuse(out: Emitter, *args: Value, **kwargs: Value) -> None:
        raise UnsupportedLanguageConstruct(f"the toolkit does not have Triton's `{name}`", hint=hint)

    return Builtin(refuse, name)


@dataclass(frozen=True)
class Tensor(RuntimeValue[Emitter]):
    """A scalar or a block, of numbers or of pointers. `tl.tensor` is this class."""

    dtype: dtypes.dtype
    array: NdArray
    """For pointers, the i64 offsets from the argument's first element."""
    origin: NdArray | None = None
    """For pointers, the index of the argument that each points into."""
    origins: frozenset[int] = frozenset()
    """The values that `origin` can have."""
    was_bool: bool = field(default=False, compare=False)
    """Triton-Ascend loads bools as int8, and treats them as bools again in `~`, `not`, `and` and `or`."""

    @classmethod
    def of(cls, array: NdArray) -> Tensor:
        return cls(dtypes.of_ir(array.dtype), array)

    @property
    def shape(self) -> tuple[int, ...]:
        return self.array.shape

    def describe(self) -> str:
        return f"a {list(self.shape)} block of {self.dtype}" if self.shape else f"a run-time {self.dtype} scalar"

    def rearranged(self, change: Callable[[NdArray], NdArray]) -> Tensor:
        """The tensor whose elements `change` has picked and ordered."""
        origin = self.origin and (change(self.origin) if len(self.origins) > 1 else self.origin)
        result = dataclasses.replace(self, array=change(self.array))
        if origin is not None and len(self.origins) == 1:
            origin = NdArray(result.shape, origin.element)
        return dataclasses.replace(result, origin=origin).checked()

    def checked(self) -> Tensor:
        if math.prod(self.shape) > MAX_ELEMENTS:
            message = f"a block of {list(self.shape)} has more than the {MAX_ELEMENTS} elements that Triton allows"
            raise CompilationError(message, hint="use smaller blocks, and loop over them", kind="WRONG_SHAPE")
        return self

    def attribute(self, emitter: Emitter, name: str) -> Value:
        match name:
            case "dtype" | "shape":
                return getattr(self, name)
            case "type":
                return dtypes.block_type(self.dtype, self.shape) if self.shape else self.dtype
            case "numel":
                return math.prod(self.shape)
            case "T":
                return emitter.noted("trans", {"input": self}, METHODS["trans"].lower(emitter, self))
        return MethodType(METHODS[name], self) if name in METHODS else super().attribute(emitter, name)

    def item(self, emitter: Emitter, index: Value) -> Value:
        parts, result = index if isinstance(index, tuple) else (index,), self
        for axis, part in enumerate(parts):
            if part is None:
                result = result.rearranged(functools.partial(NdArray.with_unit_axis, axis=min(axis, len(result.shape))))
            elif not isinstance(part, slice) or part != slice(None):
                hint = "take a part with extract_slice or get_element of triton.language.extra.cann.extension"
                raise TraceError(Reason.INDEX, "a block can be indexed only with `:` and `None`", hint)
        return emitter.noted("index", {"input": self}, result)

    def truth(self) -> Scalar:
        if self.array.long_axes:
            raise TraceError(Reason.TYPE, f"{self.describe()} is neither true nor false", "choose with tl.where")
        if self.dtype.is_ptr():
            return True
        value = self.array.element
        return value if value.dtype.is_bool else ir.apply("ne", value, 0)

    def shown(self, emitter: Emitter) -> object:
        if (
            isinstance(self.dtype, dtypes.pointer_type)
            and not self.shape
            and self.origin
            and NOWHERE not in self.origins
        ):
            offset = self.array.element * max(self.dtype.element_ty.itemsize, 1)
            options = {index: ir.Address(emitter.arguments[index].pointer, offset) for index in self.origins}
            return ir.OneOf(self.origin.element, options) if len(options) > 1 else next(iter(options.values()))
        return emitter.shown(self.array)


@dataclass(frozen=True)
class BlockPointer(RuntimeValue[Emitter]):
    """A window that `tl.make_block_ptr` has laid over a strided tensor."""

    noun = "a block pointer"
    methods: ClassVar[dict[str, Builtin]] = METHODS

    base: Tensor
    shape: tuple[Tensor, ...]
    strides: tuple[Tensor, ...]
    offsets: tuple[Tensor, ...]
    block_shape: tuple[int, ...]

    @property
    def element_type(self) -> dtypes.dtype:
        assert isinstance(self.base.dtype, dtypes.pointer_type)
        return self.base.dtype.element_ty

    def attribute(self, emitter: Emitter, name: str) -> Value:
        if name in ("dtype", "type"):
            # Kernels write `.dtype.element_ty` for the type of the elements, and `tl.cast` takes a block type for that.
            return dtypes.pointer_type(dtypes.block_type(self.element_type, self.block_shape))
        return MethodType(self.methods[name], self) if name in self.methods else super().attribute(emitter, name)

    def shown(self, emitter: Emitter) -> object:
        parts = {
            name: tuple(one.shown(emitter) for one in getattr(self, name)) for name in ("shape", "strides", "offsets")
        }
        return ir.Fields({"base": self.base.shown(emitter), **parts, "block_shape": self.block_shape})


@dataclass(frozen=True)
class Descriptor(BlockPointer):
    """What `tl.make_tensor_descriptor` gives. Each access names its offsets, and stays within the shape."""

    noun = "a tensor descriptor"
    methods: ClassVar[dict[str, Builtin]] = {}

    padding: str = "zero"

    def attribute(self, emitter: Emitter, name: str) -> Value:
        if name in ("shape", "strides", "block_shape"):
            return getattr(self, name)
        return self.element_type if name == "dtype" else super().attribute(emitter, name)
