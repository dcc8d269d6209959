"""Points the root project's dependencies at its sibling packages, wherever those are.

A fixed path would break installs from git and from wheels, and a bare name would be looked up in a
package index, where these names are not ours.
"""

from __future__ import annotations

import os
import subprocess
import tomllib
import traceback
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from hatchling.metadata.plugin.interface import MetadataHookInterface
from packaging.requirements import Requirement

CORE = "npu-core"
RELEASE_VARIABLE = "NPU_RELEASE_BUILD"


class SiblingsHook(MetadataHookInterface):
    def update(self, metadata: dict[str, Any]) -> None:
        root = Path(self.root)
        projects = {
            path.parent.name: tomllib.loads(path.read_text(encoding="utf-8"))["project"]
            for path in root.glob("packages/*/pyproject.toml")
        }
        extras = {extra: names for extra, names in self.config["siblings"].items() if names[0] in projects}
        extras["all"] = [name for names in extras.values() for name in names]
        source = _source(root)

        def requirements(names: Iterable[str]) -> list[str]:
            return [
                f"{name} @ {source}packages/{name}" if source else f"{name}=={projects[name]['version']}"
                for name in sorted(_with_siblings(names, projects))
            ]

        metadata["version"] = projects[CORE]["version"]
        metadata["dependencies"] = requirements([CORE])
        metadata["optional-dependencies"] = {
            **{extra: requirements(names) for extra, names in extras.items()},
            **self.config["third-party"],
        }


def _with_siblings(names: Iterable[str], projects: dict[str, Any]) -> set[str]:
    """Those of `names` that are in the tree, and every sibling that they need."""
    found = set(names) & projects.keys()
    needed = {Requirement(line).name for name in found for line in projects[name].get("dependencies", ())}
    return found if needed & projects.keys() <= found else _with_siblings(found | needed, projects)


def _source(root: Path) -> str | None:
    """The start of a URL for a folder of this tree, or None where siblings are named by version."""
    building_sdist = any(frame.name == "build_sdist" for frame in traceback.extract_stack())
    if os.environ.get(RELEASE_VARIABLE) == "1" or building_sdist or (root / "PKG-INFO").exists():
        return None
    temporary = root.name.startswith("pip-req-build-") or root.parent.name.startswith(
        ("pip-install-", "pip-wheel-", "pip-download-")
    )
    if temporary and (root / ".git").exists():
        # pip before 24.1 takes a URL with no host for a path.
        origin = _git(root, "config", "remote.origin.url").replace("file:///", "file://localhost/", 1)
        return f"git+{origin.replace(' ', '%20')}@{_git(root, 'rev-parse', 'HEAD')}#subdirectory="
    return f"{root.as_uri()}/"


def _git(root: Path, *arguments: str) -> str:
    return subprocess.run(["git", *arguments], cwd=root, check=True, capture_output=True, text=True).stdout.strip()
