"""Rolling restarts of a FastAPI service under load. A job is one restart.

Each new process starts on a port of its own, and the old one then gets SIGTERM. Clients go on
using the old one until it refuses a connection, and never repeat a request that they have sent.
"""

import http.client
import itertools
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing

import psycopg

from benchmarks.child import BenchmarkError
from benchmarks.web import process
from benchmarks.web.orders import TABLES

CLIENTS = 8

_STEADY_SECONDS = 0.3


class Load:
    def __init__(self, port):
        self.newest_port = port
        self.done = threading.Event()
        self.answered, self.failed = [], []
        self._numbers = itertools.count()

    def send_orders(self, keep_alive):
        with closing(http.client.HTTPConnection(process.HOST, self.newest_port, 60)) as client:
            while not self.done.is_set():
                n = next(self._numbers)
                try:
                    client.request("POST", f"/orders/{n}")
                    response = client.getresponse()
                    if (answer := (response.status, response.read())) != (200, b"%d" % n):
                        raise http.client.HTTPException(answer)
                except ConnectionRefusedError:
                    client.close()
                    client.port = self.newest_port
                except (OSError, http.client.HTTPException) as error:
                    self.failed.append(error)
                    client.close()
                else:
                    self.answered.append(n)
                if not keep_alive:
                    client.close()


def measure(trial, jobs):
    with psycopg.connect(trial.url, autocommit=True) as conn, ExitStack() as stack:
        conn.execute(TABLES)

        def start():
            return stack.enter_context(process.run_app("orders", TRIOQUEUE_DATABASE_URL=trial.url))

        server, stops = start(), []
        load = Load(server.port)
        with ThreadPoolExecutor(CLIENTS) as pool:
            clients = [pool.submit(load.send_orders, n % 2 == 0) for n in range(CLIENTS)]
            try:
                for _ in range(jobs):
                    time.sleep(_STEADY_SECONDS)
                    old, server = server, start()
                    load.newest_port = server.port
                    stops.append(old.stop())
            finally:
                load.done.set()
        for client in clients:
            client.result()
        trial.wait_until_finished()
        server.stop()
        runs = Counter(n for (n,) in conn.execute("select n from runs"))

    faults = {
        "failed requests": len(load.failed),
        "lost jobs": len(set(load.answered) - set(runs)),
        "jobs run twice": sum(count > 1 for count in runs.values()),
    }
    if any(faults.values()) or not load.answered:
        raise BenchmarkError(f"{faults} among {len(load.answered)} answers: {load.failed[:5]}")
    trial.verify(completed=len(load.answered))
    return {"requests, each with a job": len(load.answered), **faults} | {
        "slowest stop ms": 1000 * max(stops)
    }
