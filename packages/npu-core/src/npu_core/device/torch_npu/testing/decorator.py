"""Makes one test for each dtype and storage format."""

from __future__ import annotations

import functools
import inspect
import itertools
from collections.abc import Callable
from typing import Any, TypeVar

import torch

from npu_core.device.missing import missing_names
from npu_core.device.torch_npu.testing.common_utils import Test

Class = TypeVar("Class", bound=type)


def Dtypes(*dtypes: torch.dtype) -> Callable[[Test], Test]:
    if not dtypes or not all(isinstance(dtype, torch.dtype) for dtype in dtypes):
        raise RuntimeError(f"Dtypes takes one or more of torch's dtypes, but got {dtypes}")
    return functools.partial(_marked, dtypes=dtypes)


def Formats(*formats: int) -> Callable[[Test], Test]:
    if not formats:
        raise RuntimeError("Formats takes one or more storage formats")
    return functools.partial(_marked, formats=formats)


def instantiate_tests(arg: Class) -> Class:
    """Replace each marked method by its cases, which have names such as `test_add_float16_29`."""
    for name, test in list(vars(arg).items()):
        axes = {word: getattr(test, f"{word}s") for word in ("dtype", "format") if hasattr(test, f"{word}s")}
        if not axes:
            continue
        delattr(arg, name)
        parameters = list(inspect.signature(test).parameters)
        names = [_parameter_for(word, parameters) for word in axes]
        device = {"device": "npu"} if "device" in parameters else {}
        for values in itertools.product(*axes.values()):
            suffix = "_".join(str(value).removeprefix("torch.") for value in values)
            setattr(arg, f"{name}_{suffix}", _case(test, device | dict(zip(names, values, strict=True))))
    return arg


def _marked(test: Test, **marks: object) -> Test:
    vars(test).update(marks)
    return test


def _parameter_for(word: str, parameters: list[str]) -> str:
    matching = [name for name in parameters if word in name]
    if len(matching) != 1:
        raise RuntimeError(f"the test needs exactly one parameter with {word!r} in its name, but has {parameters}")
    return matching[0]


def _case(test: Test, arguments: dict[str, Any]) -> Test:
    return functools.wraps(test)(lambda self: test(self, **arguments))


__getattr__ = missing_names("torch_npu.testing.decorator")
