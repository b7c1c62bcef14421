"""Runs a coroutine in a fresh interpreter, on a queue system's own event loop.

A child imports this module, its workload and its system. None of those may import another system
or the harness, which would count towards its memory.
"""

import importlib
import logging
import multiprocessing
import os
import re
import signal
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from multiprocessing.connection import Connection
from pathlib import Path
from types import ModuleType
from typing import Any

PATIENCE = 600

Role = Callable[..., Awaitable[Any]]


class BenchmarkError(Exception):
    """The run is not a valid measurement."""


class Parent:
    """The child's end of the pipe."""

    def __init__(self, pipe: Connection) -> None:
        self.send = pipe.send
        self._pipe = pipe

    def wait_for_start(self) -> None:
        """Say that set-up is over, and block until the parent calls `start()`."""
        self._pipe.send(None)
        self._pipe.recv()
        self.cpu_at_start = time.process_time()


class Child:
    """Runs `await role(system, url, parent, *args)`, and sends back what that returns."""

    def __init__(self, role: Role, system: ModuleType, url: str, *args: object) -> None:
        context = multiprocessing.get_context("spawn")
        self._name = f"{role.__name__} on {system.__name__}"
        self._pipe, theirs = context.Pipe()
        self._process = context.Process(
            target=_child_main, args=(role, system.__name__, url, theirs, args)
        )
        with theirs:
            self._process.start()

    def receive(self) -> Any:
        if not self._pipe.poll(PATIENCE):
            raise BenchmarkError(f"{self._name} was silent for {PATIENCE} s")
        try:
            return self._pipe.recv()
        except EOFError:
            raise BenchmarkError(f"{self._name} died") from None

    def wait_until_ready(self) -> None:
        self.receive()

    def start(self) -> None:
        self._pipe.send(None)

    def wait_for_exit(self) -> None:
        self._process.join(PATIENCE)

    def peak_memory_mib(self) -> float:
        """Needs Linux. The portable `ru_maxrss` would include the parent's peak."""
        status = Path(f"/proc/{self._process.pid}/status").read_text()
        return int(re.findall(r"VmHWM:\s*(\d+) kB", status)[0]) / 1024

    def cpu_seconds(self) -> float:
        """Needs Linux."""
        threads = Path(f"/proc/{self._process.pid}/task").glob("*/schedstat")
        return sum(int(thread.read_text().split()[0]) for thread in threads) / 1e9

    def close(self) -> None:
        with suppress(ProcessLookupError):
            os.killpg(self._process.pid, signal.SIGKILL)  # Chancy starts a process of its own
        self._process.kill()
        self._process.join()
        self._pipe.close()


def _child_main(role: Role, name: str, url: str, pipe: Connection, args: tuple[object]) -> None:
    os.setpgrp()
    logging.disable()  # or planned failures would time the terminal
    system = importlib.import_module(name)
    pipe.send(system.run(role, system, url, Parent(pipe), *args))
