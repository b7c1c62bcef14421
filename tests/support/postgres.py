"""A server of one test's own, which it can stop, crash and start again at the same URL."""

import os
import subprocess
from concurrent.futures import ThreadPoolExecutor

from support.apps import sql
from support.processes import free_ports, wait_until
from trioqueue.store.embedded.binaries import find_binaries
from trioqueue.store.embedded.keeper.cluster import IMMEDIATE_SHUTDOWN, Cluster
from trioqueue.store.embedded.keeper.home import Home

# Commits still survive a crash of the server; only a crash of the machine would lose them.
TEST_SETTINGS = {"fsync": "off", "max_connections": "300"}


class PrivatePostgres:
    """Each method blocks until it is done: from trio, use `trio.to_thread.run_sync`."""

    def __init__(self, folder, settings=TEST_SETTINGS, *, replica_of=None):
        home = Home(folder)
        home.create()
        self.data = home.data
        self._binaries = find_binaries(replica_of.data if replica_of else home.data)
        if replica_of:
            self._copy(replica_of)
        # The server stops when the thread that launched it ends, so one thread does it all.
        self._thread = ThreadPoolExecutor(1)
        self._cluster = self._call(Cluster.open, home, self._binaries, settings)
        self.url = home.url()

    def stop(self):
        """A clean shutdown: sessions are told that they are being terminated."""
        self._call(self._cluster.stop)

    def crash(self):
        """No checkpoint: the next start recovers from the write-ahead log."""
        self._call(self._cluster.stop, IMMEDIATE_SHUTDOWN)

    def start(self):
        self._call(self._cluster.start)

    def close(self):
        self._call(self._cluster.close)
        self._thread.shutdown()

    def add_file(self, name, content):
        """To its data folder, for its own eyes only."""
        (self.data / name).write_bytes(content)
        (self.data / name).chmod(0o600)
        _give_away([self.data / name], self.data)

    def restart_on_loopback(self, **settings):
        """Returns the port."""
        [port] = free_ports(1)
        self.stop()
        self._cluster._settings |= {"listen_addresses": "127.0.0.1", "port": port, **settings}
        self.url = self.url.replace("port=5432", f"port={port}")
        self.start()
        return port

    def wait_for_its_replica(self):
        """From now on, it confirms no commit that its replica lacks."""
        sql(self.url, "alter system set synchronous_standby_names = '*'")
        sql(self.url, "select pg_reload_conf()")
        caught_up = (
            "select 1 from pg_stat_replication where sync_state = 'sync' and flush_lsn >= %s"
        )
        wait_until(lambda: sql(self.url, caught_up, ["0/0"]))
        [(position,)] = sql(self.url, "select pg_current_wal_flush_lsn()")
        wait_until(lambda: sql(self.url, caught_up, [position]))

    def promote(self):
        # Not waiting inside the query, which the replay of a vacuum would cancel.
        assert sql(self.url, "select pg_promote(wait => false)") == [(True,)]
        wait_until(lambda: sql(self.url, "select pg_is_in_recovery()") == [(False,)])

    def _copy(self, primary):
        options = ["--write-recovery-conf", "--checkpoint=fast", "--no-sync", "--no-manifest"]
        program = self._binaries / "pg_basebackup"
        subprocess.run([program, "-d", primary.url, "-D", self.data, *options], check=True)
        _give_away([self.data, *self.data.rglob("*")], primary.data)

    def _call(self, function, *args):
        return self._thread.submit(function, *args).result()


def _give_away(paths, like):
    """Root runs the server as another user."""
    owner = like.stat()
    for path in paths:
        os.chown(path, owner.st_uid, owner.st_gid)
