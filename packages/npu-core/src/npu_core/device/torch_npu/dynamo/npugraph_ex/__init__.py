"""The stand-in for `npugraph_ex`."""

from __future__ import annotations

import logging
from typing import NoReturn

from npu_core.device.compiling.graph_backends import NPUGRAPH_EX
from npu_core.device.missing import not_provided
from npu_core.device.torch_npu.dynamo.npugraph_ex import inference as inference
from npu_core.device.torch_npu.dynamo.npugraph_ex import scope as scope
from npu_core.device.torch_npu.dynamo.npugraph_ex.configs.compiler_config import CompilerConfig as CompilerConfig

get_npu_backend = NPUGRAPH_EX.get_npu_backend
get_compiler = NPUGRAPH_EX.get_compiler
register_replacement = NPUGRAPH_EX.register_replacement
compile_fx = NPUGRAPH_EX.compile_fx
logger = logging.getLogger("npugraph_ex")


def __getattr__(name: str) -> NoReturn:
    raise not_provided("npugraph_ex", name)
