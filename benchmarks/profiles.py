"""Profiles the kernels of a compiled function."""

import torch

import inductor_npu_ext  # noqa: F401
from npu_core import plugins
from npu_core.hookspecs import hookimpl
from npu_debug.profile import Profile, profile


def profiled(function, *inputs, dynamic=False) -> tuple[object, list[Profile]]:
    """A function's results under `torch.compile`, and the profile of each launch."""
    profiles = []

    class Profiling:
        @hookimpl
        def npu_launch(self, artifact):
            return lambda *args: profiles.append(profile(artifact, args))

    torch.compiler.reset()
    with plugins.registered(Profiling()):
        return torch.compile(function, dynamic=dynamic)(*inputs), profiles
