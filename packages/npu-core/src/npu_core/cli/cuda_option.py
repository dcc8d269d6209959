"""The option `--cuda-as-npu` of `npu run`."""

from __future__ import annotations

import os
from typing import Annotated

import typer

from npu_core import settings


def cuda_option(
    cuda_as_npu: Annotated[
        bool, typer.Option("--cuda-as-npu", help="Run a GPU script: the device `cuda` means the npu.")
    ] = False,
) -> None:
    if cuda_as_npu:
        os.environ[settings.CUDA_AS_NPU.variable] = "1"
