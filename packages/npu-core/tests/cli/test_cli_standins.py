from importlib import metadata

import pytest

LATER_PLUGIN = """
from npu_core.hookspecs import hookimpl

@hookimpl
def npu_standins():
    return [("pypto", "toy_standin")]
"""


def install_broken_torch_npu(user):
    """What pip leaves on a machine with no CANN."""
    user.write("site/torch_npu/__init__.py", "raise ImportError('libhccl.so: cannot open shared object file')")
    user.install("torch_npu", "torch.backends", "torch_npu:_autoload")


def test_a_stand_in_is_the_same_modules_and_loads_only_when_imported(user):
    user.write(
        "a.py",
        """
        import importlib.util, sys
        assert importlib.util.find_spec("vendor") and "toy_standin" not in sys.modules
        import vendor.tools.amp
        from vendor.tools import amp
        import toy_standin.tools.amp
        assert vendor is toy_standin and amp is toy_standin.tools.amp is sys.modules["vendor.tools.amp"]
        assert amp.__spec__.name == "toy_standin.tools.amp"
        assert importlib.util.find_spec("vendor.missing") is None
        import vendor.missing
        """,
    )
    assert user.npu("run", "a.py", code=1).stderr.endswith("No module named 'vendor.missing'\n")


def test_children_get_stand_ins_which_win_over_real_packages(user):
    user.write("site/vendor.py", "WHO = 'real'")
    user.write(
        "a.py",
        """
        import multiprocessing, subprocess, sys
        def report():
            import vendor
            print(vendor.WHO)
        if __name__ == "__main__":
            subprocess.run([sys.executable, "-c", "import vendor; print(vendor.WHO)"], cwd="/")
            child = multiprocessing.get_context("spawn").Process(target=report)
            child.start()
            child.join()
        """,
    )
    assert user.npu("run", "a.py").stdout == "stand-in\nstand-in\n"


def test_importing_torch_brings_the_device_in_despite_a_broken_torch_npu(user):
    install_broken_torch_npu(user)
    user.write(
        "a.py",
        """
        import os, torch
        print(torch.npu.is_available(), (torch.ones(2).npu() * 2).tolist(), os.getenv("TORCH_DEVICE_BACKEND_AUTOLOAD"))
        """,
    )
    assert user.npu("run", "a.py").stdout == "True [2.0, 2.0] None\n"


def test_a_device_target_gets_no_simulated_torch_npu(user):
    user.write("a.py", "import torch_npu")
    message = user.npu("run", "--target", "toy", "a.py", code=1).stderr
    assert message.startswith("error[EXTRA_MISSING]") and "a.py:1" in message and "Traceback" not in message
    series = ".".join(metadata.version("torch").split(".")[:2])
    assert "the extra `ascend`" in message and f"-m pip install 'torch_npu=={series}.*'" in message


def test_enable_serves_plain_python_until_disable(enabled):
    assert enabled.python("-c", "import vendor.tools; print(vendor.WHO)").stdout == "stand-in\n"
    assert "are now off" in enabled.npu("disable").stdout
    assert "No module named 'vendor'" in enabled.python("-c", "import vendor", code=1).stderr


@pytest.mark.slow
def test_enable_loads_next_to_nothing_and_leaves_torch_alone(enabled):
    program = """
import sys
print(sorted(name for name in sys.modules if name.startswith(("npu_", "pluggy"))))
import torch
print(hasattr(torch, "npu"), "torch_npu" in sys.modules)
"""
    parts = ("run_environment", "standins", "standins.finder", "standins.uncaught")
    light = ["npu_core", *(f"npu_core.{part}" for part in parts)]
    assert enabled.python("-c", program).stdout == f"{light}\nFalse False\n"


def test_after_enable_a_real_package_wins_only_if_it_works(enabled):
    program = "import vendor.tools; print(vendor.WHO, vendor.tools.__name__)"
    enabled.write("site/vendor/tools.py", "")
    assert enabled.python("-c", program).stdout == "stand-in toy_standin.tools\n"
    enabled.write("site/vendor/__init__.py", "WHO = 'real'")
    assert enabled.python("-c", program).stdout == "real vendor.tools\n"
    enabled.write("site/vendor/__init__.py", "import vendor.tools; raise OSError('no driver')")
    result = enabled.python("-c", program, NPU_LOG_LEVEL="warning")
    assert result.stdout == "stand-in toy_standin.tools\n"
    assert "no driver" in result.stderr


@pytest.mark.slow
def test_after_enable_a_broken_torch_npu_does_not_break_torch(enabled):
    install_broken_torch_npu(enabled)
    assert enabled.python("-c", "import torch, torch_npu; print(torch.ones(1).npu().device)").stdout == "npu:0\n"


def test_a_toolkit_plugin_installed_after_enable_is_found(enabled):
    # As if npu-pypto, where it is installed, had been missing too.
    for switch in enabled.home.glob("venv/lib/*/site-packages/*.pth"):
        switch.write_text(switch.read_text().replace("'pypto'", "'unrelated'"))
    enabled.install_plugin("the_latest", LATER_PLUGIN)
    assert enabled.python("-c", "import pypto; print(pypto.WHO)").stdout == "stand-in\n"


def test_enable_is_harmless_after_uninstalling(enabled):
    next(enabled.home.glob("venv/lib/*/site-packages/_borrowed.pth")).unlink()
    result = enabled.python("-c", "import importlib.util as u; print(u.find_spec('vendor'))")
    assert (result.stdout, result.stderr) == ("None\n", "")


def test_after_enable_a_bad_configuration_is_one_message_at_the_line_of_the_user(enabled):
    enabled.write("a.py", "import os\nimport torch_npu\n")
    for variables, kind in [({"NPU_SOC": "Ascend1"}, "UNKNOWN_CHIP"), ({"NPU_THREADS": "-1"}, "BAD_SETTING")]:
        error, place, source, hint = enabled.python("a.py", code=1, **variables).stderr.splitlines()
        assert error.startswith(f"error[{kind}]")
        assert (place, source) == (f"  --> {enabled.home}/a.py:2", "    2 | import torch_npu")
        assert hint.startswith("  hint:")


@pytest.mark.slow
@pytest.mark.parametrize(("kind", "variable"), [("COMPILER_MISSING", "PATH"), ("CACHE", "XDG_CACHE_HOME")])
def test_a_machine_that_cannot_build_the_device_gives_one_message(user, kind, variable):
    user.write("a.py", "import torch\ntorch.ones(1).npu()\n")
    variables = {"XDG_CACHE_HOME": str(user.home / "empty"), variable: str(user.home / "a.py")}
    message = user.npu("run", "a.py", code=1, **variables).stderr
    assert message.count("error[") == message.count(f"error[{kind}]") == 1
    assert "Traceback" not in message


@pytest.mark.slow
def test_an_error_that_torch_wrapped_shows_only_the_frames_of_the_user(user):
    user.write(
        "a.py",
        """\
        import torch
        from npu_core import chips
        def main():
            torch.compile(lambda x: x + 1, backend=lambda graph, inputs: chips.find_chip("1"))(torch.ones(1))
        main()
        """,
    )
    lines = user.npu("run", "--target", "toy", "a.py", code=1).stderr.splitlines()
    assert lines[0] == "error[UNKNOWN_CHIP]: unknown chip '1'"
    places = [line for line in lines if "-->" in line]
    assert (places[0], places[-1]) == (f"  --> {user.home}/a.py:4", f"  --> {user.home}/a.py:5: called from here")
    assert all("a.py" in place for place in places)


def test_an_error_that_the_user_wrapped_keeps_its_traceback(user):
    user.write(
        "a.py",
        """
        from npu_core import chips
        try:
            chips.find_chip("1")
        except RuntimeError as error:
            raise ValueError("mine") from error
        """,
    )
    assert user.npu("run", "a.py", code=1).stderr.endswith("ValueError: mine\n")
