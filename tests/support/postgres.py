"""A server of one test's own, which it can stop, crash and start again at the same URL."""

from concurrent.futures import ThreadPoolExecutor

from trioqueue.store.embedded.binaries import find_binaries
from trioqueue.store.embedded.keeper.cluster import IMMEDIATE_SHUTDOWN, Cluster
from trioqueue.store.embedded.keeper.home import Home

# Commits still survive a crash of the server; only a crash of the machine would lose them.
TEST_SETTINGS = {"fsync": "off", "max_connections": "300"}


class PrivatePostgres:
    """Each method blocks until it is done: from trio, use `trio.to_thread.run_sync`."""

    def __init__(self, folder, settings=TEST_SETTINGS):
        home = Home(folder)
        home.create()
        # The server stops when the thread that launched it ends, so one thread does it all.
        self._thread = ThreadPoolExecutor(1)
        self._cluster = self._call(Cluster.open, home, find_binaries(home.data), settings)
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

    def _call(self, function, *args):
        return self._thread.submit(function, *args).result()
