"""Processes of the latest release and of this checkout on one schema, and load to put on them."""

import json
import math
import re
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import attrs
import psycopg
from any_release import encode

from support.apps import sql
from support.fleet import grouped, most_at_once
from support.processes import TESTS, wait_until
from support.released import CHECKOUT

# What the service's own handlers cause, and what an upgrade says while it waits.
EXPECTED_IN_LOGS = re.compile("a planned |the upgrade is waiting")


@attrs.frozen
class Run:
    """One attempt. Its times are from the monotonic clock, which all processes share."""

    id: int
    kind: str
    queue: str
    key: str | None
    n: int
    pid: int
    start: float
    end: float


class Node:
    """A process that runs `any_release.Service`."""

    def __init__(self, process):
        self.process, self.pid = process, process.pid
        self._calls = 0

    def call(self, name, /, *args, **options):
        """Await a method of its service, such as "app.jobs.get". The answer is plain JSON."""
        self._calls += 1
        self.process.send(encode((name, args, options)))
        return json.loads(self.process.expect(r'^\["answer", (.*)\]$', self._calls)[1])

    def insert(self, args, **options):
        return self.call("app.insert", args, **options)["id"]

    def finish(self, id):
        """The job, which must complete."""
        job = self.call("app.jobs.wait", id)
        assert job["state"] == "completed", job
        return job

    def stop(self):
        self.process.end_input()
        assert self.process.wait() == 0

    @property
    def runs(self):
        reports = [json.loads(line) for line in self.process.lines if line.startswith(_REPORTS)]
        ends = {serial: at for sort, serial, at, *_ in reports if sort == "end"}
        return [
            Run(*job, self.pid, at, ends.get(serial, math.inf))
            for sort, serial, at, *job in reports
            if sort == "start"
        ]


_REPORTS = '["start"', '["end"'


class Deployment:
    """Starts the processes, and keeps them for the checks. `reap` is the fixture `reaped`."""

    def __init__(self, released, url, schema, folder, reap):
        self.url, self.schema, self.folder = url, schema, folder
        self.nodes = []
        self._released, self._reap = released, reap

    def start_old(self, **options):
        return self._start(self._released, **options)

    def start_new(self, **options):
        return self._start(CHECKOUT, **options)

    def _start(self, release, *, works=True, ticks=False, declare=None, url=None, **settings):
        """`declare` is a module's function, which is given the app to add handlers to."""
        spec = encode((works, ticks, declare, settings))
        process = self._python(release, url, "-c", "import any_release; any_release.main()", spec)
        _, imported = json.loads(process.expect(r'^\["ready".*')[0])
        assert Path(imported) == release.folder / "trioqueue/__init__.py"
        self.nodes.append(Node(process))
        return self.nodes[-1]

    def command(self, *arguments, url=None):
        """Start this checkout's `trioqueue ARGUMENTS`."""
        return self._python(CHECKOUT, url, "-m", "trioqueue", *arguments)

    def _python(self, release, url, *arguments):
        settings = {"TRIOQUEUE_DATABASE_URL": url or self.url, "TRIOQUEUE_SCHEMA": self.schema}
        path = [Path(__file__).parent, TESTS]
        return self._reap(release.python(*arguments, path=path, cwd=self.folder, **settings))

    def set_up_old_schema(self, url=None):
        # Not its command line, which takes longer to import.
        source = "import trio, trioqueue; trio.run(trioqueue.App().migrate)"
        assert self._python(self._released, url, "-c", source).wait() == 0

    def upgrade(self, url=None):
        upgrade = self.command("migrate", url=url)
        assert upgrade.wait() == 0
        assert upgrade.lines[0].startswith("Applied version")

    def open_gate(self, name):
        (self.folder / name).touch()

    def sql(self, query, params=None):
        return sql(self.url, query.replace("{schema}", self.schema), params)

    @property
    def runs(self):
        return sorted((run for node in self.nodes for run in node.runs), key=lambda run: run.start)

    @property
    def complaints(self):
        """What was logged unplanned. A worker retries a failed statement, and only logs that."""
        logs = "\n".join(node.process.log for node in self.nodes)
        entries = re.split(r"\n(?=WARNING |ERROR |CRITICAL )", logs)  # each with its traceback
        return [entry for entry in entries if entry.strip() and not EXPECTED_IN_LOGS.search(entry)]


class Load:
    """Keeps producers busy, in Python and in plain SQL. See `busy`."""

    def __init__(self, deployment):
        self._deployment = deployment
        self._producers, self._inserted = [], []
        self._stop = threading.Event()

    def add(self, node):
        node.call("start_producing")
        self._producers.append(node)

    def flow(self, *workers):
        """Wait until each of `workers` has run a job that is inserted from now on."""
        [(newest,)] = self._deployment.sql("select coalesce(max(id), 0) from {schema}.jobs")
        for worker in workers:
            wait_until(lambda worker=worker: any(run.id > newest for run in worker.runs))

    def _insert_in_sql(self):
        # One connection and one statement throughout, so its cached plans live through the upgrade.
        insert = f"select {self._deployment.schema}.insert_job('task', after => %s::bigint[])"
        with psycopg.connect(self._deployment.url, autocommit=True) as conn:
            while not self._stop.wait(0.05):
                after = self._inserted[-1:] if len(self._inserted) % 2 else None
                self._inserted += conn.execute(insert, [after]).fetchone()

    def _drain_and_check(self):
        deployment, published = self._deployment, {}
        for node in self._producers:
            ids, published[str(node.pid)] = node.call("stop_producing")
            self._inserted += ids
        ours = "from {schema}.jobs where (id = any(%s) or queue = 'reader@notes')"
        wait_until(
            lambda: not deployment.sql(f"select 1 {ours} and finished_at is null", [self._inserted])
        )
        jobs = deployment.sql(f"select id, state, attempt, crashes {ours}", [self._inserted])
        assert len(jobs) == len(self._inserted) + sum(published.values())
        assert {job[1:] for job in jobs} == {("completed", 1, 0)}

        ids = {id for id, *_ in jobs}
        wait_until(lambda: ids <= {run.id for run in deployment.runs if run.end < math.inf})
        runs = [run for run in deployment.runs if run.id in ids]
        assert Counter(run.id for run in runs) == Counter(ids), "each job runs once"

        unique = sorted(run.n for run in runs if run.kind == "by_period")
        assert unique == list(range(max(published.values())))
        queues = grouped(runs, "queue")
        assert most_at_once(queues["limited"]) <= 2
        assert {most_at_once(each) for each in grouped(queues["limited"], "key").values()} == {1}
        for sender, notes in grouped(queues["reader@notes"], "key").items():
            assert [note.n for note in notes] == list(range(published[sender]))
            assert most_at_once(notes) == 1
        assert deployment.complaints == []


@contextmanager
def busy(deployment, *producers):
    """Load for the length of the block. Then each job must have run once, within its limits."""
    load = Load(deployment)
    with ThreadPoolExecutor(1) as thread:
        inserting = thread.submit(load._insert_in_sql)
        try:
            for node in producers:
                load.add(node)
            yield load
        finally:
            load._stop.set()
        inserting.result()
    load._drain_and_check()


@contextmanager
def old_fleet_at_work(deployment, **options):
    """For a block that upgrades: an old process is busy throughout, and a new one joins after."""
    old = deployment.start_old(**options)
    with busy(deployment, old) as load:
        load.flow(old)
        yield old
        new = deployment.start_new(**options | {"migrate": False})
        load.add(new)
        load.flow(old, new)
