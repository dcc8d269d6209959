"""The options of `tilelang.jit` and `tilelang.compile` that a port leaves out, because they change no result.

The lists are from TileLang's `PassConfigKey` at a35008a4, with the keys that earlier releases had. Fast math only
makes the GPU's functions less exact than the port's. Without safe memory access, an element past an edge is undefined
on the GPU, so the port's clamps are right too.
"""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator, Mapping
from typing import Any

from npu_tilelang_migrate import model as m
from npu_tilelang_migrate.host import Build
from npu_tilelang_migrate.host.values import External
from npu_tilelang_migrate.migrate.errors import Refusal
from npu_tilelang_migrate.migrate.read.site import Site
from npu_tilelang_migrate.reader.source import last_name

_PASS_CONFIGS = """
    tl.simplify tl.ast_print_enable tl.config_index_bitwidth tl.debug_merge_shared_memory_allocations
    tl.debug_thread_storage_sync_summary tl.disable_buffer_init_check tl.disable_data_race_check
    tl.disable_dynamic_tail_split tl.disable_fast_math tl.disable_loop_unswitching tl.disable_lower_ldgstg_predicated
    tl.disable_out_of_bound_warning tl.disable_prelower_semantic_check tl.disable_safe_memory_access
    tl.disable_safe_memory_legalize tl.disable_shared_memory_reuse tl.disable_shuffle_elect
    tl.disable_thread_storage_sync tl.disable_tma_lower tl.disable_vectorize_256 tl.disable_warp_specialized
    tl.disable_wgmma tl.dump_ir_dir tl.dump_ir_path tl.dynamic_alignment tl.emit_line_directives
    tl.enable_aggressive_shared_memory_merge tl.enable_async_copy tl.enable_dump_ir tl.enable_fast_math
    tl.enable_lower_ldgstg tl.enable_lower_ldgstg_predicated tl.enable_ptxas_verbose_output
    tl.enable_reducer_plan_verbose tl.enable_vectorize_planner_verbose tl.force_let_inline
    tl.if_stmt_binding_inline_replayable_binds tl.layout_cost_model tl.layout_visualization_enable
    tl.layout_visualization_formats tl.loop_unswitching_allow_non_trivial_else tl.pass_profile
    tl.pass_profile_threshold_ms tl.ptxas_register_usage_level tl.reducer_force_baseline
    tl.storage_rewrite_detect_inplace tir.simplify tir.disable_cse tir.disable_cse_tir tir.disable_storage_rewrite
    tir.disable_vectorize tir.enable_debug tir.enable_equiv_terms_in_cse tir.enable_equiv_terms_in_cse_tir
    tir.merge_static_smem tir.noalias tir.use_async_copy cuda.kernels_output_dir
"""
"""By their values and by their names, where those differ."""
_FLAGS = re.compile(
    r"-O\d|-g|-w|-W\S+|-I\S+|--?std=\S+|--?lineinfo|--?use_fast_math|--expt-[\w-]+|--?maxrregcount=\d+"
    r"|-DNDEBUG|-DENABLE_BF16|-U__CUDA_NO_\w+|--ptxas-options=((-v|--verbose|--register-usage-level=\d+),?)+"
)
_KEYWORDS = (
    "target",
    "target_host",
    "execution_backend",
    "verbose",
    "debug_root_path",
    "pass_configs",
    "compile_flags",
)
_HINT = "take it out if it only tunes the GPU's code"


def check_compile_options(site: Site) -> None:
    """Refuses what the port would leave out, unless that is known to change no result."""
    for build in site.builds:
        options = dict(build.options or {})
        if not m.is_known(options.get("compile_flags")) and (written := _flags_as_written(build)) is not None:
            options["compile_flags"] = written
        for fault in _faults(options, build.is_eager):
            raise Refusal(fault, hint=_HINT, location=site.file.location(build.compiled_at or site.node))
    for decorator in site.node.decorator_list if site.eager is not None else ():
        name = last_name(decorator) or ast.unparse(decorator)
        if name not in ("jit", "autotune") and decorator is not site.builds[0].compiled_at:
            raise Refusal(
                f"the port of a kernel in the eager style would lose the decorator `{name}`",
                hint="put it on a function that calls the kernel",
                location=site.file.location(decorator),
            )


def _flags_as_written(build: Build) -> list[str] | None:
    """All flags that a factory's list may get, if it is only assigned and appended to. Numbers stand for fields."""
    given = {keyword.arg: keyword.value for keyword in getattr(build.compiled_at, "keywords", ())}.get("compile_flags")
    if not isinstance(given, ast.Name) or not build.factories:
        return None
    parts, items, understood = list(ast.walk(build.factories[0])), list[ast.expr](), {given}
    for part in parts:
        match part:
            case ast.Assign([ast.Name(given.id) as name], ast.List(added)) | ast.Call(
                ast.Attribute(ast.Name(given.id) as name, "append"), added
            ):
                items += added
                understood.add(name)
    uses = [part for part in parts if getattr(part, "id", None) == given.id or getattr(part, "arg", None) == given.id]
    is_assigned = any(isinstance(name.ctx, ast.Store) for name in understood)
    is_text = all(isinstance(item, ast.Constant | ast.JoinedStr) for item in items)
    if not (is_assigned and is_text and all(use in understood or isinstance(use, ast.keyword) for use in uses)):
        return None
    pieces = (getattr(item, "values", [item]) for item in items)
    return ["".join(str(one.value) if isinstance(one, ast.Constant) else "0" for one in flag) for flag in pieces]


def _faults(options: Mapping[str, Any], is_eager: bool) -> Iterator[str]:
    """A factory keeps the keywords that are not for the GPU's compiler, and the eager style keeps none."""
    for name in options if is_eager else ():
        if name not in _KEYWORDS and options[name] is not None:
            yield f"the port would lose the option `{name}`, which may change the result"
    yield from _flag_faults(options.get("compile_flags"))
    configs = options.get("pass_configs")
    if configs is not None and not isinstance(configs, Mapping):
        yield "the `pass_configs` cannot be worked out without running the file, and some change the result"
        return
    for key, value in (configs or {}).items():
        given = key.name.removesuffix(".value").rpartition(".")[2] if isinstance(key, External) else str(key)
        name = re.sub(r"^(tl|tir|cuda)x?[._]", r"\1.", given.lower())
        if name == "tl.device_compile_flags":
            yield from _flag_faults(value)
        elif name not in _PASS_CONFIGS.split():
            yield f"the pass config `{given}` may change the result, and has no port"


def _flag_faults(flags: Any) -> Iterator[str]:
    for given in flags if isinstance(flags, list | tuple) else () if flags is None else [flags]:
        if not isinstance(given, str):
            yield "the compiler's flags cannot be worked out without running the file, and some change the result"
            return
        for flag in given.split():
            if not _FLAGS.fullmatch(flag):
                yield f"the compiler's flag `{flag}` may change the result, and has no port"
