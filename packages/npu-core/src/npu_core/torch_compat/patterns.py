"""Inductor's pattern matcher, on which torchair builds `register_replacement`."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any

from torch._inductor import pattern_matcher
from torch.fx import GraphModule
from torch.fx.experimental.proxy_tensor import make_fx


def replacement_pass(
    search_fn: Callable[..., Any], replace_fn: Callable[..., Any], example_inputs: Iterable[Any], **options: Any
) -> Callable[[GraphModule], object]:
    """A pass that replaces one pattern in a graph of ATen operators that have not been decomposed."""
    patterns = pattern_matcher.PatternMatcherPass()
    if options.get("trace_fn", pattern_matcher.fwd_only) is pattern_matcher.fwd_only:
        options["trace_fn"] = _trace
    pattern_matcher.register_replacement(search_fn, replace_fn, list(example_inputs), pass_dicts=patterns, **options)
    return patterns.apply


def _trace(function: Callable[..., Any], inputs: Iterable[Any], **_options: Any) -> GraphModule:
    """Inductor's own tracer would decompose the pattern, which then matches nothing."""
    module = make_fx(function)(*inputs)
    module.graph.eliminate_dead_code()
    module.recompile()
    return module
