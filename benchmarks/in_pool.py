"""The handler that each pool of processes runs, and the file in which it notes every call.

A child imports this module, so it imports little.
"""

import functools
import mmap
import os
import struct
import time

FILE_VARIABLE = "BENCHMARK_CALLS"
# When a call began, and when it ended.
CALL = struct.Struct("dd")


@functools.cache
def _calls():
    with open(os.environ[FILE_VARIABLE], "r+b") as file:
        return mmap.mmap(file.fileno(), 0)


def burn(n: int, seconds: float) -> None:
    began = time.monotonic()
    if seconds:
        until = time.process_time() + seconds
        while time.process_time() < until:
            sum(range(10_000))
    CALL.pack_into(_calls(), n * CALL.size, began, time.monotonic())
