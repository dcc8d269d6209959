"""What the kernels are made of: text in the tile IR."""

from collections.abc import Callable
from dataclasses import dataclass

import torch

TORCH_DTYPES = {
    "f16": torch.half,
    "f32": torch.float,
    "bf16": torch.bfloat16,
    "i8": torch.int8,
    "f8e5m2": torch.float8_e5m2,
}


@dataclass(frozen=True)
class Twin:
    body: str
    tensors: dict[str, tuple[str, int, int]]
    """The dtype, rows and columns of each parameter. The last is the output."""
    reference: Callable[..., torch.Tensor] | None = None
    """The output, from the inputs in float32."""
    repeats: int = 1
    """How many times as much work the published kernel has, where all of it would take minutes to simulate."""

    @property
    def text(self) -> str:
        params = ", ".join(f"{name.lower()}: pointer({dtype})" for name, (dtype, _, _) in self.tensors.items())
        views = (
            f"    {name} = tensor({name.lower()}, {dtype}, [{rows}, {cols}], [{cols}, 1])"
            for name, (dtype, rows, cols) in self.tensors.items()
        )
        return "\n".join(["@placed(version=1)", f"def twin({params}):", *views]) + self.body

    def allocate(self) -> list[torch.Tensor]:
        return [torch.empty(rows, cols, dtype=TORCH_DTYPES[dtype]) for dtype, rows, cols in self.tensors.values()]


@dataclass(frozen=True)
class Queue:
    """The flags by which one pipe hands buffers to another, and gets them back. Its methods give statements."""

    producer: str
    consumer: str
    slots: int = 2
    first_flag: int = 0

    def _flag(self, verb: str, slot: object, is_back: bool) -> str:
        src, dst = (self.consumer, self.producer) if is_back else (self.producer, self.consumer)
        return f"{verb}_flag({self.first_flag} + {slot}, src='{src}', dst='{dst}')"

    def open(self) -> str:
        return "; ".join(map(self.free, range(self.slots)))

    def close(self) -> str:
        return "; ".join(map(self.take, range(self.slots)))

    def take(self, slot: object = "slot") -> str:
        return self._flag("wait", slot, is_back=True)

    def hand_over(self, slot: object = "slot") -> str:
        return f"{self._flag('set', slot, is_back=False)}; {self._flag('wait', slot, is_back=False)}"

    def free(self, slot: object = "slot") -> str:
        return self._flag("set", slot, is_back=True)
