"""Finds the queue systems that can run on this machine."""

import importlib
import importlib.metadata
import shutil
from collections.abc import Mapping
from dataclasses import dataclass
from types import ModuleType

from benchmarks import node, release


@dataclass(frozen=True)
class Entrant:
    """A system's module in `benchmarks.systems`, and the version that is measured."""

    module: ModuleType
    version: str


def find(names: list[str], modules: Mapping[str, str]) -> dict[str, Entrant]:
    found = {}
    for name in names:
        if name == "celery" and shutil.which("redis-server") is None:
            print("celery needs redis-server on the PATH, so it is left out")
            continue
        try:
            version = _version(name)
            module = modules.get(name, name.replace("-", "_"))
            found[name] = Entrant(importlib.import_module(f"benchmarks.systems.{module}"), version)
        except importlib.metadata.PackageNotFoundError:
            print(f"{name} is not installed, so it is left out")
        except node.Unavailable as reason:
            print(f"{name} {reason}, so it is left out")
    return found


def _version(name: str) -> str:
    if name == "released":
        return release.COMMIT[:7]
    if name == "graphile-worker":
        node.install()
        return f"{node.pinned(name)} on Node {node.version()}"
    return importlib.metadata.version(name)
