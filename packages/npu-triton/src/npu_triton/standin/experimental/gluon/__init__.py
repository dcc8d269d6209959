"""`triton.experimental.gluon`, a language for GPUs alone. vLLM imports it on every device."""

from __future__ import annotations

from typing import Any

from npu_triton.errors import UnsupportedLanguageConstruct


def jit(*args: Any, **kwargs: Any) -> Any:
    raise UnsupportedLanguageConstruct("Gluon kernels run only on GPUs", hint="use @triton.jit")
