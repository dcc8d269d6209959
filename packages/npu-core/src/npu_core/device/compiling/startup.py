"""Joins each part of torch's compiler when a script imports it. Together they take seconds to import."""

from __future__ import annotations

from npu_core.base.imports import after_import
from npu_core.device.compiling import graph_backends, inductor
from npu_core.torch_compat import compiler_hooks, flex_attention


def prepare_compiler() -> None:
    compiler_hooks.add_to_torch_compiler("npugraph_mark_step_begin", graph_backends.mark_step_begin)
    after_import(compiler_hooks.INDUCTOR_CONFIG, inductor.add_options)
    after_import(compiler_hooks.DYNAMO, _join_dynamo)
    after_import(compiler_hooks.INDUCTOR, inductor.join_inductor)
    after_import(flex_attention.MODULE, flex_attention.allow_npu)


def _join_dynamo() -> None:
    for name, backend in graph_backends.BY_NAME.items():
        compiler_hooks.add_backend(name, backend)
    # Optimizers import Dynamo too, so the backend waits for a trace. It also teaches Dynamo `torch.npu`.
    compiler_hooks.before_each_trace(inductor.load_backend)
