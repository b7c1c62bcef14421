"""Runs programs on the latest release, or on this checkout."""

import os
import sys
from pathlib import Path

import attrs

from benchmarks import release
from support.processes import TESTS, Process

RELEASED_VERSION = release.SCHEMA_VERSION


@attrs.frozen
class Release:
    """A copy of trioqueue, in the folder that holds the package."""

    folder: Path

    def python(self, *arguments, path=(), cwd=None, **environment):
        """Start `python ARGUMENTS` with this copy first on its path, and then `path`."""
        # -P keeps the working folder, which may be the checkout, off the path.
        command = [sys.executable, "-P", *map(str, arguments)]
        folders = os.pathsep.join(map(str, [self.folder, *path]))
        return Process(command, cwd=cwd, PYTHONPATH=folders, **environment)


CHECKOUT = Release(TESTS.parent)


def install_release(folder):
    release.unpack(folder)
    return Release(folder)
