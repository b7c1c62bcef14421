"""A server in a process of its own, as a deployment would start it."""

import http.client
import os
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from benchmarks.child import BenchmarkError

PATIENCE = 60
HOST = "127.0.0.1"


class Server:
    def __init__(self, process: subprocess.Popen, log: Path) -> None:
        self.process = process
        self._log = log
        self.port = 0

    def wait_until_ready(self) -> None:
        deadline = time.monotonic() + PATIENCE
        while not self._is_ready():
            if self.process.poll() is not None or time.monotonic() > deadline:
                raise BenchmarkError(f"a server did not start:\n{self._log.read_text()}")
            time.sleep(0.02)

    def stop(self) -> float:
        """The seconds from SIGTERM to a clean exit."""
        start = time.perf_counter()
        self.process.terminate()
        # With a timeout, `wait` would poll. The process's own deadline is the bound.
        code = self.process.wait()
        seconds = time.perf_counter() - start
        if code != 0:
            raise BenchmarkError(f"a server exited with {code}:\n{self._log.read_text()}")
        return seconds

    def _is_ready(self) -> bool:
        if (address := re.search(rf"http://{HOST}:(\d+)\s", self._log.read_text())) is None:
            return False
        self.port = int(address[1])
        with closing(http.client.HTTPConnection(HOST, self.port, timeout=PATIENCE)) as client:
            client.request("GET", "/readyz")
            return client.getresponse().status == 200


@contextmanager
def start(*arguments: str, **environment: str) -> Iterator[Server]:
    """Run `python ARGUMENTS`, which must log its address, and wait until it is ready."""
    inherited = {
        name: value
        for name, value in os.environ.items()
        if not name.startswith("TRIOQUEUE_") and name != "DATABASE_URL"
    }
    with (
        tempfile.NamedTemporaryFile() as log,
        subprocess.Popen(
            [sys.executable, *arguments], env=inherited | environment, stdout=log, stderr=log
        ) as process,
    ):
        try:
            server = Server(process, Path(log.name))
            server.wait_until_ready()
            yield server
        finally:
            process.kill()


def run_app(module: str, *options: str, **environment: str):
    target = f"benchmarks.web.{module}:app"
    return start("-m", "trioqueue", "run", target, f"--listen={HOST}:0", *options, **environment)
