"""The server, the proxies and the processes of one campaign."""

import itertools
import shutil
import time
from contextlib import ExitStack, closing

import attrs
import psycopg
import trio

import trioqueue
from support import processes
from support.apps import sql
from support.faults import audit
from support.faults.pooler import Pooler
from support.faults.service import SUBSCRIPTIONS
from support.postgres import TEST_SETTINGS, PrivatePostgres
from support.proxy import Proxy

WORKERS, PRODUCERS = 3, 2

# Short checkpoints keep recovery short.
_SETTINGS = TEST_SETTINGS | {"max_wal_size": "128MB", "wal_keep_size": "256MB"}
_TABLES = (
    "create table receipt (batch bigint, jobs integer); create table effect (id bigint, token text)"
)


@attrs.define(eq=False)
class Seat:
    """Where one worker after another runs, behind a proxy of its own."""

    proxy: Proxy
    process: processes.Process = None
    skew: float = 0
    is_taken: bool = False


class Rig:
    def __init__(self, folder, lease, stack: ExitStack, *, pgbouncer=False):
        self.folder = folder
        self.lease = lease
        # By process id: when it ended, and the spans for which it was cut off alone.
        self.ended_at = {}
        self.cut_off = []
        self.processes = []
        self._stack = stack
        self._server_folders = (folder / f"server{number}" for number in itertools.count())
        self.server = PrivatePostgres(next(self._server_folders), _SETTINGS)
        stack.callback(lambda: _remove(self.server))
        trio.run(trioqueue.App(self.server.url).migrate)
        sql(self.server.url, _TABLES)
        audit.install(self.server.url)
        self.pooler = Pooler(self.server, stack) if pgbouncer else None
        url = (self.pooler or self.server).url
        self.proxies = [
            stack.enter_context(closing(Proxy(url))) for _ in range(WORKERS + PRODUCERS + 1)
        ]
        *self.producer_proxies, self.operator_proxy = self.proxies[WORKERS:]
        self.seats = [Seat(proxy) for proxy in self.proxies[:WORKERS]]

    def launch(self, module, proxy, *arguments):
        settings = {"TRIOQUEUE_DATABASE_URL": proxy.url, "TRIOQUEUE_LEASE": self.lease}
        command = "-m", f"support.faults.{module}", self.folder, *arguments
        self.processes.append(self._stack.enter_context(processes.python(*command, **settings)))
        return self.processes[-1]

    async def keep_filled(self, seat):
        while True:
            seat.process = process = self.launch("service", seat.proxy, seat.skew)
            while process.is_alive:  # noqa: ASYNC110
                await trio.sleep(0.02)
            self.ended_at.setdefault(process.pid, time.monotonic())
            await trio.to_thread.run_sync(process.close)

    async def ask(self, query, params=None):
        """Its rows, or none while the server is down."""
        try:
            return await trio.to_thread.run_sync(sql, self.server.url, query, params)
        except psycopg.OperationalError:
            return []

    async def is_ready(self):
        counts = (
            "select (select count(*) from trioqueue.worker), count(*) from trioqueue.subscription"
        )
        return await self.ask(counts) == [(WORKERS, len(SUBSCRIPTIONS))]

    def fail_over(self):
        """To a synchronous replica: any other may lack the last commits, jobs or not."""
        primary = self.server
        replica = PrivatePostgres(next(self._server_folders), _SETTINGS, replica_of=primary)
        try:
            primary.wait_for_its_replica()
            primary.crash()
            # Clients meet the replica while it is still read-only.
            for relay in [self.pooler] if self.pooler else self.proxies:
                relay.point_at(replica.url)
            time.sleep(0.3)
            replica.promote()
        finally:
            self.server = replica
            _remove(primary)


def _remove(server):
    server.crash()
    server.close()
    shutil.rmtree(server.data)
