"""Keeps this process's sockets from the children that it forks.

A copy in a child would keep a port taken, a client waiting or a transaction's locks held, after
this process has closed the socket or died.
"""

import os
import weakref
from contextlib import suppress
from typing import Protocol


class HasDescriptor(Protocol):
    """A socket or a connection. Once it is closed, `fileno` raises or gives -1."""

    def fileno(self) -> int: ...


_private: weakref.WeakSet[HasDescriptor] = weakref.WeakSet()


def close_in_forks(owner: HasDescriptor) -> None:
    _private.add(owner)


def _after_fork() -> None:
    if not _private:
        return
    # Replaced, not closed: the owner will close that number, which must not be another's by then.
    null = os.open(os.devnull, os.O_RDWR)
    for owner in _private:
        with suppress(Exception):  # it is closed already
            os.dup2(null, owner.fileno(), inheritable=False)
    os.close(null)
    _private.clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
