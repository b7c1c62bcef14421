"""Spares a process that is ending the interpreter's last garbage collections.

Taking every imported module apart is most of the time between SIGTERM and exit, about 100 ms with
FastAPI. All that a program can see of it is its finalisers, so it is skipped when there are none.
"""

import atexit
import gc
import socket
import sys
import types

import trio

# Their finalisers only warn, or close what the end of the process closes anyway.
_HARMLESS = (types.CoroutineType, trio.Nursery, socket.socket)


def hasten_exit() -> None:
    """For the ways in that end the process themselves. `atexit` hooks run as usual."""
    atexit.register(_freeze_unless_finalisers_wait)


def _freeze_unless_finalisers_wait() -> None:
    objects = gc.get_objects()
    # By id, and without getattr, since a metaclass may refuse hashing or act on any lookup.
    classes = {id(cls): cls for cls in map(type, objects)}
    finalised = {
        key
        for key, cls in classes.items()
        if cls not in _HARMLESS and any("__del__" in vars(base) for base in cls.__mro__)
    }
    if {id(item) for item in objects if id(type(item)) in finalised} <= _standard_streams():
        gc.freeze()


def _standard_streams() -> set[int]:
    """The ids of their layers. The interpreter flushes these itself."""
    streams = [sys.__stdin__, sys.__stdout__, sys.__stderr__]
    buffers = [getattr(stream, "buffer", None) for stream in streams]
    return set(map(id, [*streams, *buffers, *(getattr(layer, "raw", None) for layer in buffers)]))
