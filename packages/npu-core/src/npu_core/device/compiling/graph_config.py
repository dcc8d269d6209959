"""The `CompilerConfig` of torchair and of npugraph_ex. They refuse the names and choices that the real ones refuse."""

from __future__ import annotations

import copy
import difflib
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from typing import Any, Self


@dataclass(frozen=True)
class Option:
    given: Any = None
    choices: tuple[object, ...] = ()
    """Empty if any value is taken."""

    @property
    def value(self) -> Any:
        """As in torchair, a switch reads as "0" or "1", and a number as its text."""
        return str(int(self.given)) if isinstance(self.given, int) else self.given

    def __bool__(self) -> bool:
        return bool(self.given)


class OptionGroup:
    """Options and further groups, as attributes. Assigning to an option checks its name and its value."""

    def __init__(self, **members: Option | OptionGroup) -> None:
        vars(self).update(members)

    def __getattr__(self, name: str) -> Any:
        raise AttributeError(_unknown(name, vars(self)))

    def __setattr__(self, name: str, value: object) -> None:
        if name not in vars(self):
            raise ValueError(_unknown(name, vars(self)))
        option = vars(self)[name]
        if not isinstance(option, Option):
            raise ValueError(f"{name} is a group of options. Set one of its members: {', '.join(vars(option))}")
        if option.choices and value not in option.choices:
            raise ValueError(f"{name} is {value!r}, but it must be one of {', '.join(map(repr, option.choices))}")
        vars(self)[name] = replace(option, given=value)


def _unknown(name: str, known: Collection[str]) -> str:
    close = difflib.get_close_matches(name, known, n=1)
    advice = f"Did you mean {close[0]!r}?" if close else f"There are: {', '.join(sorted(known))}"
    return f"The compiler has no option {name!r}. {advice}"


def _switches(*, off: str = "", on: str = "") -> dict[str, Option]:
    return {name: Option(name in on.split(), (False, True)) for name in (*off.split(), *on.split())}


def _choice(*choices: object) -> Option:
    """The first is the default."""
    return Option(choices[0], choices)


def _free(names: str) -> dict[str, Option]:
    return dict.fromkeys(names.split(), Option())


_SHARED_OPTIONS = {
    **_switches(
        off="force_eager clone_output static_kernel_compile super_kernel_optimize frozen_parameter dump_tensor_data",
        on="reuse_graph_pool_in_same_fx clone_input remove_noop_ops remove_cat_ops inplace_pass input_inplace_pass "
        "pattern_fusion_pass",
    ),
    **_free(
        "use_graph_pool post_grad_custom_pre_pass post_grad_custom_post_pass super_kernel_optimize_options "
        "super_kernel_debug_options _vllm_aclnn_static_kernel_sym_range"
    ),
    "capture_limit": Option(64),
    "data_dump_stage": _choice("optimized", "original"),
    "data_dump_dir": Option("./"),
    "_vllm_aclnn_static_kernel_sym_index": Option(0),
}
"""What both take as `torch.compile(options=...)`."""


class GraphConfig(OptionGroup):
    def with_options(self, options: Mapping[str, Any]) -> Self:
        """A copy with the `options` of `torch.compile`."""
        raise NotImplementedError

    def replaces_patterns(self) -> bool:
        raise NotImplementedError


class NpuGraphExConfig(GraphConfig):
    def __init__(self) -> None:
        super().__init__(
            **_SHARED_OPTIONS,
            **_switches(off="disable_static_kernel_compile_cache deadlock_check force_recapture"),
            capture_error_mode=_choice("global", "thread_local", "relaxed"),
            mode=_choice("npugraph_ex"),
        )

    def with_options(self, options: Mapping[str, Any]) -> Self:
        config = copy.copy(self)
        for name, value in options.items():
            setattr(config, name, value)
        return config

    def replaces_patterns(self) -> bool:
        return bool(self.pattern_fusion_pass)


class TorchairConfig(GraphConfig):
    def __init__(self) -> None:
        super().__init__(
            mode=_choice("max-autotune", "reduce-overhead", "npugraph_ex"),
            **_free("post_grad_custom_pre_pass post_grad_custom_post_pass"),
            debug=_debug_options(),
            dump_config=_dump_options(),
            experimental_config=_experimental_options(),
            export=_export_options(),
            ge_config=_graph_engine_options(),
            aclgraph_config=OptionGroup(use_custom_pool=Option()),
            aoe_config=OptionGroup(aoe_mode=_choice(None, "2"), work_path=Option("./"), aoe_config_file=Option()),
            fusion_config=OptionGroup(fusion_switch_file=Option()),
            inference_config=OptionGroup(dynamic_gears_merge_policy=_choice("zip", "product")),
            npugraphex_config=OptionGroup(**_SHARED_OPTIONS),
        )

    def with_options(self, options: Mapping[str, Any]) -> Self:
        config = copy.copy(self)
        shared, experimental = copy.copy(self.npugraphex_config), copy.copy(self.experimental_config)
        vars(config).update(npugraphex_config=shared, experimental_config=experimental)
        for name, value in options.items():
            setattr(shared, name, value)
            for group in (config, experimental):  # The passes' options have the same names there.
                if name in vars(group):
                    setattr(group, name, value)
        return config

    def replaces_patterns(self) -> bool:
        return bool(self.experimental_config.pattern_fusion_pass)


def _debug_options() -> OptionGroup:
    aclgraph = _switches(
        off="disable_reinplace_inplaceable_ops_pass disable_reinplace_input_mutated_ops_pass "
        "disable_mempool_reuse_in_same_fx enable_output_clone",
        on="clone_input remove_cat_ops",
    )
    return OptionGroup(
        **_switches(off="run_eagerly deadlock_check"),
        aclgraph=OptionGroup(**aclgraph, static_capture_size_limit=Option(64)),
        graph_dump=OptionGroup(type=_choice(None, "txt", "pbtxt", "py"), **_free("path _path")),
        data_dump=OptionGroup(type=_choice(None, "npy"), **_free("filter path _path")),
        fx_summary=OptionGroup(type=_choice(None, "csv"), **_switches(on="skip_compile"), **_free("path _path")),
    )


def _dump_options() -> OptionGroup:
    return OptionGroup(
        **_switches(off="enable_dump quant_dumpable"),
        **_free("dump_step dump_layer dump_config_path"),
        dump_path=Option("./"),
        dump_mode=_choice("all", "input", "output"),
        dump_data=_choice("tensor", "stats"),
        data_dump_stage=_choice("optimized", "original"),
    )


def _experimental_options() -> OptionGroup:
    return OptionGroup(
        **_switches(
            off="cc_parallel_enable memory_efficiency frozen_parameter npu_fx_pass aot_config_enable_joint_graph "
            "enable_ref_data tiling_schedule_optimize",
            on="keep_inference_input_mutations enable_view_optimize remove_noop_ops pattern_fusion_pass",
        ),
        static_model_ops_lower_limit=Option(),
        aot_config_output_loss_index=Option(0),
        jit_compile=_choice("auto"),
        topology_sorting_strategy=_choice("DFS", "BFS", "RDFS", "StableRDFS"),
        aclgraph=OptionGroup(
            **_switches(off="_aclnn_static_shape_kernel _super_kernel_optimize"),
            **_free(
                "_aclnn_static_shape_kernel_build_dir _aclnn_static_shape_kernel_sym_value_range "
                "_aclnn_static_shape_kernel_sym_index _super_kernel_optimize_options _super_kernel_debug_options"
            ),
        ),
    )


def _export_options() -> OptionGroup:
    experimental = _switches(off="enable_record_nn_module_stack auto_atc_config_generated enable_lite_export")
    return OptionGroup(
        **_switches(off="export_mode"), export_path_dir=Option("./"), experimental=OptionGroup(**experimental)
    )


def _graph_engine_options() -> OptionGroup:
    return OptionGroup(
        **_switches(off="enable_single_stream"),
        **_free("aicore_num optimization_switch"),
        oo_level=_choice("O3", "O1"),
        oo_constant_folding=_choice(None, False, True),
        oo_dead_code_elimination=_choice(None, False, True),
        export_compile_stat=_choice("2", "0", "1"),
    )
