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
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable
from contextlib import suppress
from multiprocessing.connection import Connection
from pathlib import Path
from types import ModuleType
from typing import Any

from benchmarks import cpu

PATIENCE = 600

Role = Callable[..., Awaitable[Any]]


class BenchmarkError(Exception):
    """The run is not a valid measurement."""


class Parent:
    """The child's end of the pipe."""

    def __init__(self, pipe: Connection) -> None:
        self.send = pipe.send
        self.receive = pipe.recv

    def wait_for_start(self) -> None:
        """Say that set-up is over, and block until the parent calls `start()`."""
        self.send(None)
        self.receive()
        self.cpu_at_start = time.process_time()


class Process(ABC):
    """The parent's handle on a producer or a worker, in whatever language."""

    name: str
    pid: int

    @abstractmethod
    def _poll(self, timeout: float) -> bool: ...

    @abstractmethod
    def _read(self) -> Any: ...

    @abstractmethod
    def start(self) -> None: ...

    @abstractmethod
    def close(self) -> None: ...

    def receive(self) -> Any:
        if not self._poll(PATIENCE):
            raise BenchmarkError(f"{self.name} was silent for {PATIENCE} s")
        try:
            return self._read()
        except EOFError:
            raise BenchmarkError(f"{self.name} died") from None

    def wait_until_ready(self) -> None:
        self.receive()

    def peak_memory_mib(self) -> float:
        """Needs Linux. The portable `ru_maxrss` would include the parent's peak."""
        status = Path(f"/proc/{self.pid}/status").read_text()
        return int(re.findall(r"VmHWM:\s*(\d+) kB", status)[0]) / 1024

    def cpu_seconds(self) -> float:
        return cpu.of_process(self.pid)


class Child(Process):
    """Runs `await role(system, url, parent, *args)`, and sends back what that returns."""

    def __init__(self, role: Role, system: ModuleType, url: str, *args: object) -> None:
        context = multiprocessing.get_context("spawn")
        self.name = f"{role.__name__} on {system.__name__}"
        self._pipe, theirs = context.Pipe()
        self._process = context.Process(
            target=_child_main, args=(role, system.__name__, url, theirs, args)
        )
        with theirs:
            self._process.start()
        self.pid = self._process.pid

    def _poll(self, timeout: float) -> bool:
        return self._pipe.poll(timeout)

    def _read(self) -> Any:
        return self._pipe.recv()

    def start(self) -> None:
        self._pipe.send(None)

    def wait_for_exit(self) -> None:
        self._process.join(PATIENCE)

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
