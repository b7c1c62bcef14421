"""PgBouncer in transaction mode, between a campaign's proxies and its server."""

import os
import pwd
import signal
import tempfile
from pathlib import Path

import trio
from psycopg.conninfo import conninfo_to_dict, make_conninfo

from support.processes import Process, program

# Each transaction takes the server connection that has been idle longest, so state that a client
# leaves behind is soon met by another. The pool has room for every open transaction and the second
# connection of its steps. The default wait after a failed login would add 15 s to each outage.
_CONFIG = """\
[databases]
postgres = host={host} port={port} user=postgres
[pgbouncer]
unix_socket_dir = {folder}
listen_port = 5432
auth_type = any
pool_mode = transaction
server_round_robin = 1
default_pool_size = 50
max_client_conn = 500
server_login_retry = 0.1
log_connections = 0
log_disconnections = 0
"""


class Pooler:
    """Listens only on a socket in a folder of its own, and lasts as long as `stack`."""

    def __init__(self, server, stack):
        self._folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="pooler-")))
        self._config = self._folder / "pgbouncer.ini"
        self._configure(server.url)
        # It refuses to run as root.
        owner = server.data.stat().st_uid
        os.chown(self._folder, owner, -1)
        user = ["--user", pwd.getpwuid(owner).pw_name] if os.geteuid() == 0 else []
        self._command, self._stack = [program("pgbouncer"), *user, self._config], stack
        # The exit code and the last line of each one that ended by itself.
        self.crashes = []
        self._start()
        self._process.expect_log("process up")
        self.url = make_conninfo(
            host=str(self._folder), port=5432, user="postgres", dbname="postgres"
        )

    async def keep_running(self):
        """As a service manager would. To its clients, a crash is one more outage."""
        while True:
            await trio.sleep(0.1)
            if not self._process.is_alive:
                code = await trio.to_thread.run_sync(self._process.wait)
                self.crashes.append(f"{code}: {self._process.log.splitlines()[-1:]}")
                self._start()

    def point_at(self, database_url):
        self._configure(database_url)
        self._process.signal(signal.SIGHUP)

    def _start(self):
        self._process = self._stack.enter_context(Process(self._command))

    def _configure(self, database_url):
        self._config.write_text(
            _CONFIG.format(folder=self._folder, **conninfo_to_dict(database_url))
        )
