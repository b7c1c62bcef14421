"""trioqueue's latest release, running the same code as the `trioqueue` system."""

import sys
import tempfile
from functools import cache
from pathlib import Path

import trioqueue
from benchmarks import release
from benchmarks.child import BenchmarkError, Child
from benchmarks.systems import trioqueue as current


def __getattr__(name):
    return getattr(current, name)


@cache
def _unpacked():
    """The folder lasts until this process exits."""
    folder = tempfile.TemporaryDirectory(suffix=release.COMMIT)
    release.unpack(Path(folder.name))
    return folder


def spawn(role, url, *args):
    with release.first_on_path(Path(_unpacked().name)):
        return Child(role, sys.modules[__name__], url, *args)


def run(function, *args):
    if not Path(trioqueue.__file__).parents[1].name.endswith(release.COMMIT):
        raise BenchmarkError(f"{trioqueue.__file__} is not of the released commit")
    return current.run(function, *args)
