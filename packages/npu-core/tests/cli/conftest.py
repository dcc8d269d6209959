import os
import subprocess
import sys
import textwrap

import pytest

TOY_PLUGIN = """
from npu_core.hookspecs import hookimpl

@hookimpl
def npu_standins():
    return [("vendor", "toy_standin")]

@hookimpl
def npu_targets():
    return ["toy"]
"""


class User:
    """Someone with a folder to work in, and a folder `site` of installed packages."""

    def __init__(self, home):
        self.home = home
        self.python_path = sys.executable
        self.variables = {
            **os.environ,
            "PYTHONPATH": os.pathsep.join(filter(None, [str(home / "site"), os.environ.get("PYTHONPATH")])),
            "TORCHINDUCTOR_NPU_EXT_CACHE_DIR": str(home / "kernels"),
        }

    def write(self, name, text):
        (self.home / name).parent.mkdir(parents=True, exist_ok=True)
        (self.home / name).write_text(textwrap.dedent(text))

    def install(self, name, group, target):
        self.write(f"site/{name}-1.0.dist-info/METADATA", f"Metadata-Version: 2.1\nName: {name}\nVersion: 1.0\n")
        self.write(f"site/{name}-1.0.dist-info/entry_points.txt", f"[{group}]\n{name} = {target}\n")

    def install_plugin(self, name, source):
        self.write(f"site/{name}.py", source)
        self.install(name, "npu", name)

    def start(self, *arguments, **variables):
        pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
        command = [self.python_path, *arguments]
        return subprocess.Popen(command, cwd=self.home, env=self.variables | variables, text=True, **pipes)

    def python(self, *arguments, stdin="", code=0, **variables):
        """Run Python, and check that it exits with `code`."""
        with self.start(*arguments, **variables) as process:
            out, err = process.communicate(stdin)
        assert process.returncode == code, out + err
        return subprocess.CompletedProcess(arguments, process.returncode, out, err)

    def npu(self, *arguments, **options):
        return self.python("-m", "npu_core", *arguments, **options)


@pytest.fixture
def user(tmp_path):
    """A user with a plugin that offers the target `toy` and a stand-in for `vendor`."""
    user = User(tmp_path / "我的 work")
    user.install_plugin("toy", TOY_PLUGIN)
    user.write("site/toy_standin/__init__.py", "WHO = 'stand-in'")
    user.write("site/toy_standin/tools/__init__.py", "")
    user.write("site/toy_standin/tools/amp.py", "")
    return user


@pytest.fixture
def enabled(user):
    """The user, after `npu enable` in an environment of their own that borrows this one's packages."""
    environment = user.home / "venv"
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", environment], check=True)
    (site_packages,) = environment.glob("lib/*/site-packages")
    (site_packages / "_borrowed.pth").write_text("\n".join(path for path in sys.path if os.path.isabs(path)))
    user.python_path = str(environment / "bin" / "python")
    user.npu("enable")
    return user
