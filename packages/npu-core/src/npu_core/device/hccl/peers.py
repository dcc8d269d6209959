"""Moves bytes between the ranks of a group.

Only gloo's sends and receives are used. Its collectives lack some dtypes and unequal sizes. They also run in threads
that need the GIL to free their tensors, so a holder of the GIL that frees the group would wait for them for ever.
"""

from __future__ import annotations

import json
import socket
import zlib
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor

from npu_core import settings

# HCCL ignores the script's tags, and pairs sends with receives in their order.
_SCRIPTS_TAG, _COLLECTIVES_TAG = 0, 1
_HEADER_BYTES = 192

_sends: set[Any] = set()
"""The sends that nothing has waited for yet. gloo would cancel one whose handle the script drops."""


class _Header(NamedTuple):
    """What a rank tells another before a collective."""

    call: str
    sends: int
    expects: int
    chip: int | None


@dataclass(frozen=True)
class Peers:
    backend: Any
    """The group's `ProcessGroupGloo`."""
    device: int

    @property
    def rank(self) -> int:
        return int(self.backend.rank())

    @property
    def ranks(self) -> range:
        return range(self.backend.size())

    def send(self, tensor: Tensor, rank: int) -> Any:
        work = self.backend.send([_bytes(tensor).clone()], rank, _SCRIPTS_TAG)
        _sends.difference_update([earlier for earlier in _sends.copy() if earlier.is_completed()])
        _sends.add(work)
        return work

    def receive(self, tensor: Tensor, rank: int) -> Any:
        return self.backend.recv([_bytes(tensor)], rank, _SCRIPTS_TAG)

    def exchange(self, call: str, outgoing: Mapping[int, Tensor], incoming: Mapping[int, Tensor]) -> None:
        """Send and receive tensors, by rank. Every rank of the group must make the same call."""
        self._agree(call, outgoing, incoming)
        self.transfer(outgoing, incoming)

    def transfer(self, outgoing: Mapping[int, Tensor], incoming: Mapping[int, Tensor]) -> None:
        """`exchange`, for sizes that are known to match. No tensor is written until all have been sent."""
        arrived = {
            rank: torch.empty(tensor.nbytes, dtype=torch.uint8, device="cpu") for rank, tensor in incoming.items()
        }
        works = [
            start([_bytes(tensor.contiguous())], rank, _COLLECTIVES_TAG)
            for start, tensors in ((self.backend.recv, arrived), (self.backend.send, outgoing))
            for rank, tensor in tensors.items()
            if rank != self.rank and tensor.numel()
        ]
        if self.rank in arrived:
            arrived[self.rank].copy_(_bytes(outgoing[self.rank].contiguous()))
        for work in works:
            work.wait()
        for rank, tensor in incoming.items():
            if tensor.numel():
                tensor.copy_(arrived[rank].view(tensor.dtype).view(tensor.shape))

    def _agree(self, call: str, outgoing: Mapping[int, Tensor], incoming: Mapping[int, Tensor]) -> None:
        """Ranks that disagree would hang a chip or mix up its data, and gloo would end the process."""
        # torch_npu's barrier chooses a device by itself.
        chip = None if call == "barrier" else self._chip()
        mine = {rank: _Header(call, _size(outgoing, rank), _size(incoming, rank), chip) for rank in self.ranks}
        sent = {rank: _encode(header) for rank, header in mine.items()}
        received = {rank: tensor.clone() for rank, tensor in sent.items()}
        self.transfer(sent, received)
        for rank, own in mine.items():
            theirs = _Header(*json.loads(bytes(received[rank].tolist())))
            if theirs.call != call:
                raise RuntimeError(f"rank {self.rank} of the group calls {call}, but rank {rank} calls {theirs.call}")
            if (own.sends, own.expects) != (theirs.expects, theirs.sends):
                raise RuntimeError(
                    f"the sizes of {call} do not match: rank {self.rank} of the group sends {own.sends} bytes to rank "
                    f"{rank} and expects {own.expects}, but that one expects {theirs.expects} and sends {theirs.sends}"
                )
            if rank != self.rank and chip is not None and theirs.chip == chip:
                raise RuntimeError(
                    f"rank {self.rank} of the group has the same physical device as rank {rank}, npu:{self.device}, "
                    "which HCCL refuses. Call torch.npu.set_device(local_rank) before making tensors."
                )

    def _chip(self) -> int:
        """A number for the physical device. Several of torchrun's nodes may be simulated on one host."""
        place = socket.gethostname(), settings.NODE_RANK.get(), settings.VISIBLE_DEVICES.get(), self.device
        return zlib.crc32(repr(place).encode())


def flat(tensor: Tensor) -> Tensor:
    """The elements of a dense tensor, in the order of its memory."""
    return tensor.as_strided((tensor.numel(),), (1,))


def _bytes(tensor: Tensor) -> Tensor:
    return flat(tensor).view(torch.uint8)


def _size(tensors: Mapping[int, Tensor], rank: int) -> int:
    return tensors[rank].nbytes if rank in tensors else 0


def _encode(header: _Header) -> Tensor:
    return torch.frombuffer(bytearray(json.dumps(header).ljust(_HEADER_BYTES), "ascii"), dtype=torch.uint8)
