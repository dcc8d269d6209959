"""What each of c10d's operators does, to tensors on the host. The parameters have the names of its schema."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from npu_core.device.hccl.peers import Peers, flat

Tensors = Sequence[Tensor]

COMBINERS: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
    "SUM": torch.add,
    "AVG": torch.add,
    "PRODUCT": torch.mul,
    "MIN": torch.minimum,
    "MAX": torch.maximum,
}


def _reduced(peers: Peers, call: str, parts: Tensors, reduce_op: str) -> Tensor:
    """Combine the parts that all ranks have for this one. The order is that of the ranks, so a run repeats."""
    arrived = [torch.empty_like(parts[peers.rank]) for _ in peers.ranks]
    peers.exchange(f"{call} with {reduce_op} of {parts[0].dtype}", dict(enumerate(parts)), dict(enumerate(arrived)))
    if parts[0].dtype in (torch.bool, torch.uint8):  # torch_npu reduces them as int32.
        arrived = [part.int() for part in arrived]
    total = functools.reduce(COMBINERS[reduce_op], arrived)
    if reduce_op == "AVG":
        total = total.div(len(arrived), rounding_mode=None if total.is_floating_point() else "trunc")
    return total.to(parts[0].dtype)


def _all_reduce(peers: Peers, tensors: Tensors, reduce_op: str, root_rank: int | None = None, **_: Any) -> None:
    """Each rank combines one part, and hands it on. With a root, the other ranks keep their values."""
    for tensor in tensors:
        parts = flat(tensor).tensor_split(len(peers.ranks))
        call = f"{'all_reduce' if root_rank is None else f'reduce to rank {root_rank}'} of {tensor.numel()} elements"
        mine, receivers = _reduced(peers, call, parts, reduce_op), peers.ranks if root_rank is None else [root_rank]
        peers.transfer(dict.fromkeys(receivers, mine), dict(enumerate(parts)) if peers.rank in receivers else {})


def _reduce_scatter(
    peers: Peers, output_tensors: Tensors, input_tensors: Sequence[Tensors], reduce_op: str, **_: Any
) -> None:
    [output], [parts] = output_tensors, input_tensors
    if (count := parts[peers.rank].numel()) != output.numel():
        raise RuntimeError(f"reduce_scatter has {count} elements for this rank, but its output has {output.numel()}")
    output.copy_(_reduced(peers, "reduce_scatter", parts, reduce_op).reshape(output.shape))


def _reduce_scatter_flat(peers: Peers, output_tensor: Tensor, input_tensor: Tensor, reduce_op: str, **_: Any) -> None:
    _reduce_scatter(peers, [flat(output_tensor)], [flat(input_tensor).tensor_split(len(peers.ranks))], reduce_op)


def _reduce_scatter_each(peers: Peers, outputs: Tensors, inputs: Tensors, reduce_op: str, **_: Any) -> None:
    for output, input in zip(outputs, inputs, strict=True):
        _reduce_scatter_flat(peers, output, input, reduce_op)


def _all_gather(peers: Peers, output_tensors: Sequence[Tensors], input_tensors: Tensors, **_: Any) -> None:
    peers.exchange("all_gather", dict.fromkeys(peers.ranks, input_tensors[0]), dict(enumerate(output_tensors[0])))


def _all_gather_flat(peers: Peers, output_tensor: Tensor, input_tensor: Tensor, **_: Any) -> None:
    _all_gather(peers, [flat(output_tensor).tensor_split(len(peers.ranks))], [flat(input_tensor)])


def _all_gather_each(peers: Peers, outputs: Tensors, inputs: Tensors, **_: Any) -> None:
    for output, input in zip(outputs, inputs, strict=True):
        _all_gather_flat(peers, output, input)


def _broadcast(peers: Peers, tensors: Tensors, root_rank: int, **_: Any) -> None:
    data = flat(tensors[0])
    outgoing = dict.fromkeys(peers.ranks, data) if peers.rank == root_rank else {}
    peers.exchange(f"broadcast of {data.nbytes} bytes from rank {root_rank}", outgoing, {root_rank: data})


def _gather(peers: Peers, output_tensors: Sequence[Tensors], input_tensors: Tensors, root_rank: int, **_: Any) -> None:
    incoming = dict(enumerate(output_tensors[0])) if peers.rank == root_rank else {}
    peers.exchange(f"gather to rank {root_rank}", {root_rank: input_tensors[0]}, incoming)


def _scatter(peers: Peers, output_tensors: Tensors, input_tensors: Sequence[Tensors], root_rank: int, **_: Any) -> None:
    outgoing = dict(enumerate(input_tensors[0])) if peers.rank == root_rank else {}
    peers.exchange(f"scatter from rank {root_rank}", outgoing, {root_rank: output_tensors[0]})


def _all_to_all(peers: Peers, output_tensors: Tensors, input_tensors: Tensors, **_: Any) -> None:
    peers.exchange("all_to_all", dict(enumerate(input_tensors)), dict(enumerate(output_tensors)))


def _all_to_all_rows(
    peers: Peers, output: Tensor, input: Tensor, output_split_sizes: list[int], input_split_sizes: list[int], **_: Any
) -> None:
    def split(tensor: Tensor, sizes: list[int]) -> Tensors:
        count = len(peers.ranks)
        if not tensor.ndim or (len(sizes) != count if sizes else len(tensor) % count):
            raise RuntimeError(
                f"all_to_all_single cannot split the shape {tuple(tensor.shape)} {sizes or 'equally'} for {count} ranks"
            )
        return tensor.split_with_sizes(sizes) if sizes else tensor.tensor_split(count)

    _all_to_all(peers, split(output, output_split_sizes), split(input, input_split_sizes))


BY_OPERATOR: dict[str, Callable[..., Any]] = {
    "allreduce_": _all_reduce,
    "allreduce_coalesced_": _all_reduce,
    "reduce_": _all_reduce,
    "reduce_scatter_": _reduce_scatter,
    "_reduce_scatter_base_": _reduce_scatter_flat,
    "reduce_scatter_tensor_coalesced_": _reduce_scatter_each,
    "allgather_": _all_gather,
    "_allgather_base_": _all_gather_flat,
    "allgather_into_tensor_coalesced_": _all_gather_each,
    "broadcast_": _broadcast,
    "gather_": _gather,
    "scatter_": _scatter,
    "alltoall_": _all_to_all,
    "alltoall_base_": _all_to_all_rows,
    "barrier": lambda peers, **_: peers.exchange("barrier", {}, {}),
    "send": lambda peers, tensors, dst, **_: peers.send(tensors[0], dst),
    "recv_": lambda peers, tensors, src, **_: peers.receive(tensors[0], src),
}
"""HCCL has no others. A send and a receive return their unfinished work."""
