"""How long a first run takes in a new home, against a git revision. The two take turns, and each builds everything."""

import argparse
import compileall
import os
import resource
import statistics
import subprocess
import sys
import tempfile
import time
import tomllib
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
RELEASE = "3aeec23"
RUNS = {
    "sanitized": ("--sanitize", "examples/pypto/add.py"),
    "plain": ("examples/pypto/add.py",),
    "compiled": ("examples/add_sum.py",),
}
# These would lead a run to a warm cache, or into the `npu run` that started this script.
LEFT_OUT = ("NPU_", "_NPU_", "XDG_", "TORCHINDUCTOR_", "PYTHON")


def check_out(revision: str, folder: Path) -> Path:
    archive = subprocess.run(["git", "archive", revision], cwd=ROOT, stdout=subprocess.PIPE, check=True)
    folder.mkdir()
    subprocess.run(["tar", "-x"], cwd=folder, input=archive.stdout, check=True)
    return folder


def install(tree: Path, metadata: Path) -> str:
    """A PYTHONPATH under which the packages of `tree`, and their entry points, hide the installed ones."""
    projects = sorted(tree.glob("packages/*/pyproject.toml"))
    for path in projects:
        project = tomllib.loads(path.read_text(encoding="utf-8"))["project"]
        name, version, plugins = project["name"], project["version"], project.get("entry-points", {}).get("npu", {})
        folder = metadata / f"{name.replace('-', '_')}-{version}.dist-info"
        folder.mkdir(parents=True)
        (folder / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n")
        (folder / "entry_points.txt").write_text("[npu]\n" + "".join(f"{k} = {v}\n" for k, v in plugins.items()))
        compileall.compile_dir(path.with_name("src"), quiet=1)
    return os.pathsep.join([str(metadata), *(str(path.with_name("src")) for path in projects)])


def first_run(tree: Path, python_path: str, arguments: tuple[str, ...]) -> tuple[float, float]:
    """The wall and CPU seconds of one run."""
    kept = {name: value for name, value in os.environ.items() if not name.startswith(LEFT_OUT)}
    command = [sys.executable, "-m", "npu_core", "run", *arguments[:-1], str(tree / arguments[-1])]
    with tempfile.TemporaryDirectory() as home:
        environment = {**kept, "HOME": home, "TMPDIR": home, "PYTHONPATH": python_path}
        start, cpu_start = time.perf_counter(), cpu_seconds()
        done = subprocess.run(command, cwd=home, env=environment, capture_output=True, text=True, check=False)
        seconds = time.perf_counter() - start, cpu_seconds() - cpu_start
    if done.returncode != 0:
        sys.exit(f"{' '.join(command)} failed:\n{done.stderr}")
    return seconds


def cpu_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("revision", nargs="?", default=RELEASE)
    parser.add_argument("--repeats", type=int, default=2)
    parser.add_argument("--only", choices=RUNS, action="append")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        trees = ROOT, check_out(options.revision, Path(scratch, "revision"))
        paths = {tree: install(tree, Path(scratch, f"metadata{number}")) for number, tree in enumerate(trees)}
        print(f"Seconds on {len(os.sched_getaffinity(0))} cores, with CPU seconds in brackets")
        print(f"{'':<10} {'this tree':>14} {options.revision:>14}  ratio")
        for name in options.only or RUNS:
            seconds: dict[Path, list[tuple[float, float]]] = {tree: [] for tree in trees}
            for turn in range(options.repeats):
                for tree in reversed(trees) if turn % 2 else trees:
                    seconds[tree].append(first_run(tree, paths[tree], RUNS[name]))
            ours, theirs = ([statistics.median(times) for times in zip(*seconds[tree], strict=True)] for tree in trees)
            cells = (f"{f'{wall:.1f} ({cpu:.1f})':>14}" for wall, cpu in (ours, theirs))
            print(f"{name:<10} {' '.join(cells)}  {ours[0] / theirs[0]:5.2f}", flush=True)


if __name__ == "__main__":
    main()
