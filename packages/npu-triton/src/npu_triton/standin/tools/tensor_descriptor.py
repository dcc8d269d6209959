"""`triton.tools.tensor_descriptor`. Projects import it on every device, for their kernels for GPUs."""

from __future__ import annotations

from typing import Any

from npu_triton.errors import UnsupportedLanguageConstruct


class TensorDescriptor:
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        hint = "pass the tensor, and call tl.make_tensor_descriptor in the kernel"
        raise UnsupportedLanguageConstruct("the toolkit does not have descriptors that the host makes", hint=hint)

    @classmethod
    def from_tensor(cls, *args: Any, **kwargs: Any) -> TensorDescriptor:
        return cls(*args, **kwargs)
