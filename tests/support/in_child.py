"""Lets a test's own closures run in a child process, and tell the test how far they have got."""

import os
import uuid

import cloudpickle
import psutil


class _ByValue:
    def __init__(self, function):
        self._function = function

    def __call__(self, job):
        raise AssertionError("this handler should have run in a child process")

    def __reduce__(self):
        return cloudpickle.loads, (cloudpickle.dumps(self._function),)


def in_child(app, kind, function):
    """Registers a plain `def`. The child gets a copy of it, and of all that it refers to."""
    app.handler(kind, runner="process")(_ByValue(function))


class FileEvent:
    """Like a `threading.Event`, between processes."""

    def __init__(self, folder):
        self._path = os.path.join(folder, uuid.uuid4().hex)

    def set(self):
        open(self._path, "w").close()

    def is_set(self):
        return os.path.exists(self._path)


def is_alive(pid):
    try:
        return psutil.Process(int(pid)).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False
