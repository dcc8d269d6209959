"""The stand-in for `torchair`."""

from __future__ import annotations

import logging
from typing import NoReturn

from npu_core.device.compiling.graph_backends import TORCHAIR
from npu_core.device.missing import not_provided
from npu_core.device.torch_npu.dynamo.torchair import inference as inference
from npu_core.device.torch_npu.dynamo.torchair import scope as scope
from npu_core.device.torch_npu.dynamo.torchair.configs.compiler_config import CompilerConfig as CompilerConfig

get_npu_backend = TORCHAIR.get_npu_backend
get_compiler = TORCHAIR.get_compiler
register_replacement = TORCHAIR.register_replacement
logger = logging.getLogger("torchair")


def patch_for_hcom() -> None:
    """Dynamo has traced collectives by itself since torch 2.3."""


def use_internal_format_weight(model: object) -> None:
    """It only changes how weights are laid out for the graph engine."""


def __getattr__(name: str) -> NoReturn:
    raise not_provided("torchair", name)
