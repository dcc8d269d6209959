"""Tells Dynamo and Inductor about the `npu` device. Graphs without it take the paths that they took before."""

from __future__ import annotations

import atexit
import functools
import hashlib
import importlib
import sys
from pathlib import Path

import torch
from torch._dynamo.device_interface import register_interface_for_device
from torch._inductor.codegen.common import register_backend_for_device, register_device_op_overrides
from torch._inductor.custom_graph_pass import CustomGraphModulePass

from npu_core import pipeline, plugins, settings
from npu_core.chips import current_chip
from npu_core.device import DeviceError, is_simulated
from npu_core.torch_compat.patching import install
from npu_inductor import statistics
from npu_inductor.backend.device_interface import NpuInterface, NpuOpOverrides
from npu_inductor.backend.graph_options import compile_graph
from npu_inductor.backend.scheduling import NpuScheduling
from npu_inductor.backend.wrapper import NpuWrapper
from npu_inductor.lowerings import dispatch
from npu_inductor.lowerings.decompositions import decomposition_wrappers
from npu_inductor.lowerings.table import LOWERINGS
from npu_inductor.torch_compat import scopes
from npu_inductor.torch_compat.device_hooks import install_hooks
from npu_inductor.torch_compat.older_lowerings import corrected_decompositions, corrected_lowerings
from npu_inductor.torch_compat.random_state import install_random_state


class _NpuPass(CustomGraphModulePass):
    def __call__(self, gm: torch.fx.GraphModule) -> None:
        dispatch.keep_host_scalars_eager(gm.graph)

    def uuid(self) -> str:
        """Inductor's cache key holds this, and nothing else about the backend."""
        choices = (
            current_chip().name,
            pipeline.device_targets(),
            settings.LAYOUT_CHECK.get(),
            settings.FALLBACK_LIST.get(),
        )
        return f"{_source_digest()}-{plugins.fingerprint()}-{choices}"


@functools.cache
def _source_digest() -> str:
    sources = sorted(Path(__file__).parents[1].rglob("*.py"))
    return hashlib.sha256(b"".join(path.read_bytes() for path in sources)).hexdigest()


@functools.cache
def register() -> None:
    if not is_simulated():
        _displace_torch_npus_backend()
    register_backend_for_device("npu", NpuScheduling, NpuWrapper, device_custom_pass=_NpuPass())
    register_device_op_overrides("npu", NpuOpOverrides())
    for name in ("npu", *(f"npu:{index}" for index in range(NpuInterface.device_count()))):
        register_interface_for_device(name, NpuInterface)
    install(scopes.while_registered())
    LOWERINGS.update(corrected_lowerings())
    install_hooks(compile_graph, dispatch.lower_node, decomposition_wrappers() | corrected_decompositions())
    if is_simulated():
        install_random_state()
    atexit.register(statistics.report)


def _displace_torch_npus_backend() -> None:
    """torch_npu loads its own at the first `torch.compile`, and that replaces lowerings for every device."""
    theirs = importlib.import_module("torch_npu.utils._dynamo")
    if theirs.is_inductor_npu_initialized() or "torch_npu._inductor" in sys.modules:
        raise DeviceError(
            "torch_npu has already loaded its own Inductor backend, which cannot be taken out again",
            hint="import inductor_npu_ext before the first torch.compile, and do not import torch_npu._inductor",
        )
    theirs.disable_register_inductor_npu()
