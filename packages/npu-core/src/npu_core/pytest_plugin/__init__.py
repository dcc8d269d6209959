"""The options `--npu-sim`, `--npu-sanitize` and `--npu-soc` of pytest.

Every run of pytest in the environment loads this file, so it imports nothing of the toolkit until one is given.
"""

from __future__ import annotations

import argparse

import pytest

_NAME = "npu-simulation"

running: list[pytest.Config] = []
"""The runs of pytest that are under way, outermost first. A kernel's `breakpoint()` gets the terminal from the last."""


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("npu", "Ascend NPU tests without a chip")
    group.addoption("--npu-sim", action="store_true", help="Run on the simulator, with the stand-ins of `npu run`.")
    group.addoption(
        "--npu-sanitize", action="store_true", help="As --npu-sim, and fail a test in which the sanitizer finds errors."
    )
    group.addoption("--npu-soc", metavar="CHIP", help="As --npu-sim, on this chip.")


# Before conftest.py, which may import torch_npu.
@pytest.hookimpl(tryfirst=True)
def pytest_load_initial_conftests(early_config: pytest.Config) -> None:
    _start(early_config, early_config.known_args_namespace)


# With autoloading off, `pytest_plugins` in a conftest.py loads this file too late for the hook above.
@pytest.hookimpl(tryfirst=True)
def pytest_configure(config: pytest.Config) -> None:
    running.append(config)
    config.add_cleanup(lambda: running.remove(config))
    _start(config, config.option)


def _start(config: pytest.Config, options: argparse.Namespace) -> None:
    is_asked = options.npu_sim or options.npu_sanitize or options.npu_soc is not None
    if is_asked and not config.pluginmanager.has_plugin(_NAME):
        from npu_core.pytest_plugin.simulation import Simulation

        config.pluginmanager.register(Simulation(config, options.npu_soc, options.npu_sanitize), _NAME)
