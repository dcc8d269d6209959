"""Takes the memory behind a launch's tensors apart for the data file, and puts it together again."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence

import torch

from npu_core.dumps.records import Tensor

_PLAIN_DTYPES = ("bool", "uint8", "int8", "int16", "int32", "int64", "float16", "bfloat16", "float32", "float64")
"""Those that every release of safetensors can hold."""

Span = tuple[int, int]


def span_of(tensor: torch.Tensor) -> Span:
    """The addresses at which a tensor's storage begins and ends."""
    storage = tensor.untyped_storage()
    return storage.data_ptr(), storage.data_ptr() + storage.nbytes()


def bytes_of(tensor: torch.Tensor) -> torch.Tensor:
    """A view of the whole of a tensor's storage."""
    return torch.empty(0, dtype=torch.uint8, device=tensor.device).set_(tensor.untyped_storage())


def pack(
    tensors: Mapping[str, torch.Tensor], outputs: Collection[str], before: Mapping[Span, torch.Tensor]
) -> tuple[dict[str, Tensor], dict[str, torch.Tensor]]:
    """The record of each tensor, and the data file's content. `before` holds bytes that have changed since."""
    records, content = {}, {}
    for (begin, end), names in _overlapping(tensors):
        key = "+".join(names)
        spans = {span_of(tensors[name]): tensors[name] for name in names}
        if len(spans) == 1:
            data = before[begin, end] if (begin, end) in before else bytes_of(tensors[names[0]]).cpu()
        else:
            data = torch.empty(end - begin, dtype=torch.uint8, device="cpu")
            for span in sorted(spans, key=before.__contains__):
                data[span[0] - begin : span[1] - begin] = before[span] if span in before else bytes_of(spans[span])
        for name in names:
            tensor, (start, stop) = tensors[name], span_of(tensors[name])
            records[name] = Tensor(
                name,
                "output" if name in outputs else "input",
                str(tensor.dtype).removeprefix("torch."),
                tuple(tensor.shape),
                tensor.stride(),
                int(tensor.storage_offset()),
                key,
                (start - begin, stop - begin),
                tensor.data_ptr(),
            )
        only = tensors[names[0]]
        is_plain = len(names) == 1 and records[key].dtype in _PLAIN_DTYPES and only.is_contiguous()
        content[key] = data.view(only.dtype).view(only.shape) if is_plain and only.nbytes == len(data) > 0 else data
    return records, content


def unpack(records: Sequence[Tensor], content: Mapping[str, torch.Tensor]) -> list[torch.Tensor | None]:
    """New tensors in host memory, which overlap as the first ones did. None where a record has no memory."""
    memories = {key: data.reshape(-1).view(torch.uint8).clone().untyped_storage() for key, data in content.items()}
    return [None if record.memory is None else _restore(record, memories[record.memory]) for record in records]


def undefined(record: Tensor) -> torch.Tensor:
    """A workspace as the simulator hands it to a kernel, with every bit set."""
    tensor = torch.empty(record.shape, dtype=getattr(torch, record.dtype), device="cpu")
    bytes_of(tensor).fill_(0xFF)
    return tensor


def _restore(record: Tensor, memory: torch.UntypedStorage) -> torch.Tensor:
    begin, end = record.storage
    storage = memory if (begin, end) == (0, memory.nbytes()) else memory[begin:end]
    tensor = torch.empty(0, dtype=getattr(torch, record.dtype), device="cpu")
    last = record.offset + sum((size - 1) * stride for size, stride in zip(record.shape, record.strides, strict=True))
    if 0 not in record.shape and (last + 1) * tensor.element_size() > end - begin:
        # Its storage had been shrunk or freed. torch would grow it again, and the fault would be gone.
        return tensor.set_(storage, 0, (0,), (1,))
    return tensor.set_(storage, record.offset, record.shape, record.strides)


def _overlapping(tensors: Mapping[str, torch.Tensor]) -> list[tuple[Span, list[str]]]:
    """Groups by address and not by storage, since `from_numpy` and its kin lay several storages over one memory."""
    groups: list[tuple[Span, list[str]]] = []
    for name in sorted(tensors, key=lambda name: span_of(tensors[name])):
        begin, end = span_of(tensors[name])
        if groups and begin < groups[-1][0][1]:
            (first, last), names = groups.pop()
            groups.append(((first, max(last, end)), [*names, name]))
        else:
            groups.append(((begin, end), [name]))
    return groups
