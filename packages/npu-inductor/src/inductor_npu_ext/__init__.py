"""Importing this module makes `torch.compile` generate kernels for the `npu` device."""

import npu_inductor

npu_inductor.enable()
