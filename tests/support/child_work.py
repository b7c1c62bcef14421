"""Handlers for a child process, in a module that is quick to import."""

import ctypes
import logging
import multiprocessing
import os
import re
import signal
import subprocess
import sys
import threading
import time
import types

import attrs

import trioqueue


@trioqueue.job("do", max_attempts=1)
@attrs.frozen
class Do:
    """Calls the function of this module that `what` names, with the job and `arguments`."""

    what: str
    arguments: list[str | int] = attrs.Factory(list)


def do(job):
    return globals()[job.args.what](job, *job.args.arguments)


def pid(job):
    return os.getpid()


def meet(job, folder, count):
    """Returns once `count` processes are here together."""
    open(os.path.join(folder, str(os.getpid())), "w").close()
    while len(os.listdir(folder)) < count:
        time.sleep(0.005)
    return [os.getpid(), os.getpgid(0)]


def wait_for(job, path):
    open(f"{path}.started", "w").close()
    while not os.path.exists(path):
        time.sleep(0.005)
    return os.getpid()


def segfault(job):
    ctypes.string_at(0)


def segfault_far_down(job, depth=100):
    """With a stack whose text is more than a pipe holds."""
    if not depth:
        segfault(job)
    code = segfault_far_down.__code__.replace(co_name="f" * 500, co_filename="x" * 500)
    types.FunctionType(code, globals())(job, depth - 1)


def busy_regex(job):
    re.match(r"(a+)+$", "a" * 64 + "!")


def exit_at_once(job):
    os._exit(3)


def become_another_program(job):
    os.execvp("sleep", ["sleep", "600"])


def leave_a_thread(job):
    threading.Thread(target=time.sleep, args=[600]).start()
    return os.getpid()


def kill_keeper(job):
    os.kill(os.getppid(), signal.SIGKILL)
    time.sleep(600)


_kept = []


def keep_memory(job, megabytes):
    _kept.append(b"x" * megabytes * 10**6)
    return os.getpid()


def eat_memory(job):
    for _ in range(100):
        keep_memory(job, 5)
    time.sleep(600)


def eat_memory_in_a_subprocess(job):
    source = "import time; kept = b'x' * 300_000_000; time.sleep(600)"
    subprocess.run([sys.executable, "-c", source], check=True)


def start_family():
    """A subprocess, one in a session of its own, a daemon that has lost its parent, and a fork."""
    deaf = ["sh", "-c", "trap '' TERM; exec sleep 600"]
    started = [subprocess.Popen(deaf), subprocess.Popen(deaf, start_new_session=True)]
    _kept.extend(started)
    daemon = subprocess.check_output("setsid sleep 600 >&- 2>&- & echo $!", shell=True)
    if (fork := os.fork()) == 0:
        time.sleep(600)
        os._exit(0)
    return [os.getpid(), os.getppid(), *(each.pid for each in started), int(daemon), fork]


def with_family(job, path, ending):
    with open(f"{path}.new", "w") as file:
        file.write(" ".join(map(str, start_family())))
    os.replace(f"{path}.new", path)
    return globals()[ending](job)


def leave_an_orphan(job, path):
    subprocess.run(f"setsid sleep 600 >&- 2>&- & echo $! > {path}", shell=True, check=True)
    fail(job)


def detach(job):
    marked = os.environ | {"TRIOQUEUE_DETACHED": "1"}
    _kept.append(subprocess.Popen(["sleep", "600"], env=marked, start_new_session=True))
    return _kept[-1].pid


def obey(job):
    while True:
        job.check_cancelled()
        time.sleep(0.005)


def fail(job):
    raise ValueError("no")


def use_multiprocessing(job):
    with multiprocessing.get_context("fork").Pool(2) as pool:
        return pool.map(abs, [-1, -2])


def use_an_alarm(job):
    signal.signal(signal.SIGALRM, signal.default_int_handler)
    signal.setitimer(signal.ITIMER_REAL, 0.01)
    try:
        time.sleep(600)
    except KeyboardInterrupt:
        return "rang"


def log(job):
    logger = logging.getLogger("shop.ocr")
    logger.debug("too quiet")
    logger.info("page %d of %s", 3, "100%", extra={"pages": [1, 2], "lock": threading.Lock()})
    try:
        fail(job)
    except ValueError:
        logger.exception("caught")
    thread = threading.Thread(target=logger.warning, args=["from a thread: %s", "x" * 10**6])
    thread.start()
    thread.join()
    return os.getpid()


def echo(job, text):
    return text


def add(a: int, b: int) -> int:
    return a + b
