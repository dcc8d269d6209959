"""The release of torch in this process. Only the modules of the `torch_compat` folders may test it."""

from __future__ import annotations

import torch

from npu_core.base.torch_versions import series_of

TORCH = series_of(torch.__version__)
