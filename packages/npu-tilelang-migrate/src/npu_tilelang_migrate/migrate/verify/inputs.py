"""Cases from the tensors of `--inputs`."""

from __future__ import annotations

import runpy
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import torch

from npu_tilelang_migrate import model as m
from npu_tilelang_migrate.migrate.read.interface import written_by
from npu_tilelang_migrate.migrate.verify.builds import Builder, Built, NotBuilt

Tensors = Mapping[str, Any] | Sequence[Any]


def read_inputs(path: Path) -> list[Tensors]:
    """Each case is the arguments of one call, in order or by name."""
    if path.suffix == ".safetensors":
        from safetensors.torch import load_file

        return [load_file(path)]
    found = runpy.run_path(str(path))["inputs"]() if path.suffix == ".py" else torch.load(path, map_location="cpu")
    found = [found] if isinstance(found, Mapping | torch.Tensor) else list(found)
    is_one_call = len(found) > 0 and not isinstance(found[0], Mapping | list | tuple)
    return [found] if is_one_call else found


def fitted(builder: Builder, trial: Built, given: Mapping[str, Any], tensors: Tensors) -> tuple[Built, list[Any]]:
    """The build for these tensors, and its arguments. `trial` is any build, and shows which size is which axis."""
    names = [param.name for param in trial.signature.parameters]
    by_name = dict(tensors) if isinstance(tensors, Mapping) else dict(zip(names, tensors, strict=False))
    sizes: dict[str, int] = {}
    for name, size in builder.lengths(trial).items():
        if name not in given and (doubled := builder.changed(trial, {name: 2 * size})) is not None:
            for param in m.find(doubled.signature.parameters, m.Buffer):
                axes = zip(doubled.signature.shape(param), _shape(trial, param.name), strict=False)
                for axis, pair in enumerate(axes):
                    if pair == (2 * size, size) and axis < getattr(by_name.get(param.name), "ndim", 0):
                        sizes[name] = by_name[param.name].shape[axis]
    built = builder.build(trial.values | dict(given) | sizes)
    written = written_by(built.signature.kernel.body)
    for param in m.find(built.signature.parameters, m.Buffer):
        found, shape = by_name.get(param.name), built.signature.shape(param)
        if (found is None and param not in written) or (found is not None and tuple(found.shape) != shape):
            raise NotBuilt(f"--inputs has no `{param.name}` of the shape {list(shape)}")
    made = built.signature.arguments({**given, **by_name}, "plain")
    return built, [by_name.get(name, value) for name, value in zip(names, made, strict=True)]


def _shape(built: Built, name: str) -> tuple[int, ...]:
    found = (param for param in m.find(built.signature.parameters, m.Buffer) if param.name == name)
    return next(map(built.signature.shape, found), ())
