"""Python programs in processes of their own, which a test reads, signals and always reaps.

    with script(SOURCE, tmp_path, TRIOQUEUE_DATABASE_URL=url) as worker:
        worker.expect("ready")
        worker.terminate()
        assert worker.wait() == 0

Waiting blocks; from an async test, use `await trio.to_thread.run_sync(worker.expect, "ready")`.
A program can import `support`, and its output is unbuffered.
"""

import os
import re
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import textwrap
import threading
import time
from contextlib import ExitStack, suppress
from pathlib import Path

import psutil
import pytest

PATIENCE = 30
TESTS = Path(__file__).parent.parent

# A shell ignores Ctrl+C for a job in the background, and every program would inherit that.
if signal.getsignal(signal.SIGINT) is signal.SIG_IGN:
    signal.signal(signal.SIGINT, signal.default_int_handler)


class _Output:
    def __init__(self, pipe):
        self.lines = []
        self._changed = threading.Condition()
        self._ended = False
        self.reader = threading.Thread(target=self._read, args=[pipe], daemon=True)
        self.reader.start()

    def _read(self, pipe):
        with pipe:
            for line in pipe:
                with self._changed:
                    self.lines.append(line.rstrip("\n"))
                    self._changed.notify_all()
        with self._changed:
            self._ended = True
            self._changed.notify_all()

    def find(self, pattern, count):
        def matches():
            return [match for line in self.lines if (match := re.search(pattern, line))]

        with self._changed:
            self._changed.wait_for(lambda: self._ended or len(matches()) >= count, PATIENCE)
            return next(iter(matches()[count - 1 :]), None)


class Process:
    """Runs `command` in a session of its own. Leaving its `with` kills what is left of that."""

    def __init__(self, command, *, cwd=None, **environment):
        path = [str(TESTS.parent), str(TESTS), *filter(None, [os.environ.get("PYTHONPATH")])]
        defaults = {"PYTHONPATH": os.pathsep.join(path), "PYTHONUNBUFFERED": "1"}
        self._process = subprocess.Popen(
            command,
            cwd=cwd,
            env=os.environ | defaults | {name: str(value) for name, value in environment.items()},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            errors="replace",
            start_new_session=True,
        )
        self.pid = self._process.pid
        self._stdout, self._stderr = _Output(self._process.stdout), _Output(self._process.stderr)
        self._signalled_at = self._ended_at = None

    def __enter__(self):
        return self

    def __exit__(self, error_type, *_):
        self.close()
        if error_type is not None:
            print(self)

    def __str__(self):
        return "\n".join([f"process {self.pid} printed:", *self.lines, "and logged:", self.log])

    @property
    def lines(self):
        """Its standard output so far."""
        return list(self._stdout.lines)

    @property
    def log(self):
        """Its standard error so far."""
        return "\n".join(self._stderr.lines)

    @property
    def is_alive(self):
        return self._process.poll() is None

    @property
    def seconds_to_exit(self):
        """From the first signal to the end that `wait` saw."""
        return self._ended_at - self._signalled_at

    def expect(self, pattern, count=1):
        """The match in the `count`th line of standard output to have one, past lines included."""
        return self._expect(self._stdout, pattern, count)

    def expect_log(self, pattern, count=1):
        return self._expect(self._stderr, pattern, count)

    def _expect(self, output, pattern, count):
        match = output.find(pattern, count)
        assert match is not None, f"{pattern!r} did not come {count} time(s); {self}"
        return match

    def send(self, line=""):
        """Write a line to its standard input."""
        print(line, file=self._process.stdin, flush=True)

    def end_input(self, text=""):
        with suppress(BrokenPipeError), self._process.stdin as stdin:
            stdin.write(text)

    def signal(self, number, *, group=False):
        """With `group`, to its whole process group, as a terminal would."""
        self._signalled_at = self._signalled_at or time.monotonic()
        if group:
            os.killpg(self.pid, number)
        else:
            self._process.send_signal(number)

    def terminate(self):
        self.signal(signal.SIGTERM)

    def kill(self):
        self.signal(signal.SIGKILL)

    def wait(self, patience=PATIENCE):
        """Its exit code, once all its output has been read."""
        code = self._process.wait(patience)
        self._ended_at = self._ended_at or time.monotonic()
        self._finish_reading()
        return code

    def stop(self):
        """Send SIGTERM, and return the exit code."""
        self.terminate()
        return self.wait()

    def close(self):
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self.pid, signal.SIGKILL)
        self._process.wait()
        with suppress(BrokenPipeError):
            self._process.stdin.close()
        self._finish_reading()

    def _finish_reading(self):
        # Bounded, because a child of the process may hold the pipes open.
        for output in self._stdout, self._stderr:
            output.reader.join(5)


def python(*arguments, cwd=None, **environment):
    """Start `python ARGUMENTS`."""
    return Process([sys.executable, *map(str, arguments)], cwd=cwd, **environment)


def script(source, folder, *arguments, **environment):
    """Save `source`, dedented, in `folder`, and run it there."""
    with tempfile.NamedTemporaryFile("w", dir=folder, suffix=".py", delete=False) as file:
        file.write(textwrap.dedent(source))
    return python(file.name, *arguments, cwd=folder, **environment)


def running_in(folder):
    """The command lines of the live processes that work in `folder`, or name it."""
    return [
        process.info["cmdline"]
        for process in psutil.process_iter(["cmdline", "cwd"])
        if process.pid != os.getpid()
        and process.info["cmdline"]
        and any(
            f"{folder}/" in f"{text}/" for text in [process.info["cwd"], *process.info["cmdline"]]
        )
    ]


def wait_until(condition):
    """The first true answer of `condition`: `support.apps.until` for blocking tests."""
    deadline = time.monotonic() + PATIENCE
    while not (answer := condition()):
        assert time.monotonic() < deadline, f"still false after {PATIENCE} s"
        time.sleep(0.01)
    return answer


def free_ports(count):
    with ExitStack() as stack:
        held = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        return [listener.getsockname()[1] for listener in held]


def program(name):
    """The path of a program that some tests need; without it, the test is skipped."""
    return shutil.which(name) or pytest.skip(f"{name} is not on the PATH; .ci/run installs it")


def as_first_process(*command):
    """Makes `command` process 1, as in a container. If that cannot be done, the test is skipped."""
    prefix = [program("unshare"), "--pid", "--kill-child", "--mount-proc"]
    if subprocess.run([*prefix, "true"]).returncode:
        pytest.skip("this account cannot make a process namespace")
    return [*prefix, *command]
