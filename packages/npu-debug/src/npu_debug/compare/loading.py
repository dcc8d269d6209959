"""Reads tensors from files, arrays and nests of them. No code in a file is run."""

from __future__ import annotations

import dataclasses
import os
import pickle
import warnings
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

import numpy as np
import torch
from safetensors.torch import load_file

from npu_core.logs import log
from npu_debug.compare.results import CompareError
from npu_debug.storages import is_readable


def tensors_of(source: object) -> dict[str, torch.Tensor]:
    """The tensors of a file or a value, by name. A lone tensor's name is empty."""
    is_file = isinstance(source, str | os.PathLike)
    value = _load(Path(source)) if isinstance(source, str | os.PathLike) else source
    found: dict[str, torch.Tensor] = {}
    for name, tensor in _leaves(value, ""):
        if name in found:
            raise CompareError(f"two tensors are both called `{name}`", hint="give them different keys")
        found[name] = tensor
    if not found:
        raise CompareError(f"{source if is_file else f'this {type(source).__name__}'} holds no tensor")
    return found


def _load(path: Path) -> object:
    suffix = path.suffix.lower()
    if suffix not in (".pt", ".pth", ".npy", ".safetensors"):
        raise CompareError(f"{path} is of no known format", hint="use .pt, .npy or .safetensors")
    if not path.is_file():
        raise CompareError(f"{path} is not a file" if path.exists() else f"{path} does not exist")
    try:
        with warnings.catch_warnings(action="ignore"):
            if suffix == ".npy":
                return np.load(path, allow_pickle=False)
            return load_file(path) if suffix == ".safetensors" else torch.load(path, "cpu", weights_only=True)
    except Exception as error:  # Each of these libraries has its own ways to say that a file is broken.
        if isinstance(error, pickle.UnpicklingError) or "pickle" in str(error) or "weights_only" in str(error):
            raise CompareError(
                f"{path} is damaged, or holds Python objects that only running its code could load",
                hint="save plain tensors, as with torch.save(tensor.cpu(), path)",
            ) from None
        reason = str(error).partition("\n")[0] or type(error).__name__
        raise CompareError(f"{path} cannot be read as {suffix}: {reason}", hint="is it cut off?") from None


def _leaves(value: object, name: str) -> Iterator[tuple[str, torch.Tensor]]:
    if isinstance(value, torch.Tensor):
        if value.is_meta or value.is_nested:
            raise CompareError(f"a {'meta' if value.is_meta else 'nested'} tensor cannot be compared")
        if not is_readable(value):
            raise CompareError("a tensor whose storage was freed or shrunk cannot be compared")
        yield name, value.dequantize() if value.is_quantized else value.detach().to_dense()
    elif isinstance(value, np.ndarray | np.generic | bool | int | float | complex):
        array = np.asarray(value)
        try:
            yield name, torch.from_numpy(array.astype(array.dtype.newbyteorder("="), order="C"))
        except TypeError:
            raise CompareError(f"an array of {array.dtype} cannot be compared", hint="use a numeric dtype") from None
    elif (parts := _parts(value)) is not None:
        for key, part in parts:
            yield from _leaves(part, f"{name}.{key}" if name else str(key))
    elif name and not isinstance(value, str | None):
        log.warning(f"`{name}` is not compared: a {type(value).__name__} is neither a tensor nor a nest of them.")


def _parts(value: object) -> Iterable[tuple[object, object]] | None:
    if isinstance(value, Mapping):
        return value.items()
    if isinstance(value, list | tuple):
        return enumerate(value)
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return ((field.name, getattr(value, field.name, None)) for field in dataclasses.fields(value))
    return None
