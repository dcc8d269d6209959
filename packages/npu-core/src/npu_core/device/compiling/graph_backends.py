"""Stand-ins for the backends that run a whole graph on a chip: torchair's, `npugraph_ex` and `npugraphs`.

Dynamo traces as it would for them, so graph breaks and missing meta kernels show. The graph's operators then run one by
one. Of a backend's options, only those that can change a result are followed: passes, patterns and decompositions.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import torch

from npu_core.device.compiling.graph_config import GraphConfig, NpuGraphExConfig, TorchairConfig
from npu_core.device.compiling.notices import say_once

if TYPE_CHECKING:
    from torch.fx import GraphModule


@dataclass
class GraphBackend:
    """The public functions of torchair and of npugraph_ex, which differ in their options."""

    name: str
    config_type: type[GraphConfig]
    replacements: list[Callable[[GraphModule], object]] = field(default_factory=list)

    def get_npu_backend(
        self, *, compiler_config: GraphConfig | None = None, custom_decompositions: Mapping[Any, Any] | None = None
    ) -> Callable[..., Any]:
        """A backend for `torch.compile`."""

        def backend(
            model: GraphModule, inputs: Sequence[Any], *, options: Mapping[str, Any] | None = None, mode: str = ""
        ) -> Any:
            from npu_core.torch_compat.dynamo_graphs import through_aten

            config = (compiler_config or self.config_type()).with_options(options or {})
            compiler = self.get_compiler(config)
            has_passes = config.post_grad_custom_pre_pass.value or config.post_grad_custom_post_pass.value
            if has_passes or self.replacements or custom_decompositions:
                return through_aten(model, inputs, compiler, custom_decompositions or {})
            return compiler(model, inputs)

        return backend

    def get_compiler(self, compiler_config: GraphConfig | None = None) -> Callable[..., Any]:
        """A compiler for the graphs that AOTAutograd makes."""
        config = compiler_config or self.config_type()

        def compiler(model: GraphModule, inputs: Sequence[Any]) -> Callable[..., Any]:
            if before := config.post_grad_custom_pre_pass.value:
                before(model, inputs, config)
            if config.replaces_patterns():
                for replace in self.replacements:
                    replace(model)
            if after := config.post_grad_custom_post_pass.value:
                after(model, inputs, config)
            model.recompile()
            return _stand_in(self.name, model)

        return compiler

    def compile_fx(self, gm: GraphModule, example_inputs: Any = None, options: Mapping[str, Any] | None = None) -> Any:
        return self.get_compiler(self.config_type().with_options(options or {}))(gm, example_inputs)

    def register_replacement(
        self, search_fn: Callable[..., Any], replace_fn: Callable[..., Any], example_inputs: Iterable[Any], **more: Any
    ) -> None:
        from npu_core.torch_compat.patterns import replacement_pass

        self.replacements.append(replacement_pass(search_fn, replace_fn, example_inputs, **more))

    def cache_compile(
        self,
        func: Callable[..., Any],
        *,
        config: GraphConfig | None = None,
        dynamic: bool = True,
        options: dict[str, Any] | None = None,
        custom_decompositions: Mapping[Any, Any] | None = None,
        **_where_to_cache: object,
    ) -> Callable[..., Any]:
        """Compile a function as one graph. Nothing is kept on disk."""
        backend = self.get_npu_backend(compiler_config=config, custom_decompositions=custom_decompositions)
        return torch.compile(func, backend=backend, fullgraph=True, dynamic=dynamic, options=options)


def npugraphs(model: GraphModule, _inputs: Sequence[Any]) -> Callable[..., Any]:
    return _stand_in("npugraphs", model)


def mark_step_begin() -> None:
    """No call overwrites the results of an earlier one here, so there is nothing to release."""


def _stand_in(name: str, model: GraphModule) -> Callable[..., Any]:
    from npu_core.torch_compat.dynamo_graphs import eager_form

    say_once(f"A stand-in serves the backend {name}: it runs each traced graph operator by operator.")
    return eager_form(model)


TORCHAIR = GraphBackend("torchair", TorchairConfig)
NPUGRAPH_EX = GraphBackend("npugraph_ex", NpuGraphExConfig)
BY_NAME = {"npu": TORCHAIR.get_npu_backend(), "npugraph_ex": NPUGRAPH_EX.get_npu_backend(), "npugraphs": npugraphs}
