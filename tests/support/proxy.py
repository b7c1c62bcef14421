"""A loopback TCP proxy in front of the test server, for breaking the network on purpose.

The controls never wait for traffic, so they can be called from async tests.
"""

import socket
import socketserver
import threading
import time
from contextlib import suppress

from psycopg.conninfo import conninfo_to_dict

_READY_FOR_QUERY = b"Z\0\0\0\5"


class Proxy:
    def __init__(self, database_url):
        target = conninfo_to_dict(database_url)
        self.point_at(database_url)
        # Seconds added to each request.
        self.delay = 0
        self._changed = threading.Condition()
        self._links = set()
        self._refusing = False
        self._frozen = None
        self._trap = None
        self._statements = set()
        self._listener = _Listener(("127.0.0.1", 0), lambda client, *_: self._serve(client))
        self._accepting = threading.Thread(
            target=self._listener.serve_forever, args=[0.02], daemon=True
        )
        self._accepting.start()
        self.port = self._listener.server_address[1]
        self.url = f"postgresql://{target['user']}@127.0.0.1:{self.port}/{target['dbname']}"

    @property
    def connections(self):
        """How many connections are open now."""
        return len(self._links)

    def has_carried(self, containing):
        """Whether any statement so far had these bytes in its text or its prepared name."""
        with self._changed:
            return any(containing in statement for statement in self._statements)

    def point_at(self, database_url):
        """For new connections."""
        self._socket_path = "{host}/.s.PGSQL.{port}".format_map(conninfo_to_dict(database_url))

    def cut(self):
        """Close every open connection. New ones are still accepted."""
        with self._changed:
            for link in self._links:
                link.cut()
            self._changed.notify_all()

    def refuse(self):
        """Close new connections at once, until `restore()`. Add `cut()` for a full outage."""
        with self._changed:
            self._refusing = True

    def restore(self):
        with self._changed:
            self._refusing = False

    def freeze(self, matching=b""):
        """Let nothing through, not even a close, as when packets are being lost.

        With `matching`, only connections whose client has sent those bytes, or goes on to.
        """
        with self._changed:
            self._frozen = matching
            self._changed.notify_all()

    def thaw(self):
        """What was held up arrives late, as TCP would deliver it; `cut()` first to lose it."""
        self.freeze(None)

    def drop_reply(self, containing, *, cut=True):
        """Let the next statement with these bytes in its name, text or parameters run, unanswered.

        Its connection is then cut, or with `cut=False` stays open and silent. Returns a
        `threading.Event` that is set once the server has finished the statement. For an explicit
        transaction, match b"COMMIT".
        """
        with self._changed:
            self._trap = _Trap(containing, cut)
            return self._trap.sprung

    def close(self):
        self.refuse()
        self.cut()
        self._listener.shutdown()
        self._accepting.join()
        self._listener.server_close()

    def _serve(self, client):
        with suppress(OSError), socket.socket(socket.AF_UNIX) as server:
            client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            server.connect(self._socket_path)
            link = _Link(client, server)
            with self._changed:
                if self._refusing:
                    return
                self._links.add(link)
            replies = threading.Thread(
                target=self._pump, args=[link, server, self._pass_reply], daemon=True
            )
            replies.start()
            self._pump(link, client, self._pass_request)
            replies.join()
            with self._changed:
                self._links.remove(link)

    def _pump(self, link, source, forward):
        with suppress(OSError):
            while chunk := source.recv(65536):
                forward(link, chunk)
        self._wait_while_frozen(link)
        with self._changed:
            link.cut()
            self._changed.notify_all()

    def _pass_request(self, link, chunk):
        with self._changed:
            for statement, parameters in link.record(chunk):
                self._statements.add(statement)
                if self._trap and self._trap.containing in statement + parameters:
                    link.trap, self._trap = self._trap, None
        time.sleep(self.delay)
        self._wait_while_frozen(link)
        link.server.sendall(chunk)

    def _pass_reply(self, link, chunk):
        self._wait_while_frozen(link)
        if link.trap is None:
            link.client.sendall(chunk)
        elif link.trap.swallow(chunk):
            if link.trap.cut:
                link.cut()
            link.trap.sprung.set()

    def _wait_while_frozen(self, link):
        with self._changed:
            self._changed.wait_for(
                lambda: link.is_cut or self._frozen is None or self._frozen not in link.sent
            )


class _Listener(socketserver.ThreadingTCPServer):
    request_queue_size = 128


class _Trap:
    def __init__(self, containing, cut):
        self.containing = containing
        self.cut = cut
        self.sprung = threading.Event()
        self._swallowed = bytearray()

    def swallow(self, chunk):
        """Whether the reply is now complete."""
        self._swallowed += chunk
        return self._swallowed[-6:-1] == _READY_FOR_QUERY


class _Link:
    """One client's connection, and what it has sent."""

    def __init__(self, client, server):
        self.client = client
        self.server = server
        self.sent = bytearray()
        self.trap = None
        self.is_cut = False
        self._parsed = 0
        self._prepared = {}

    def cut(self):
        self.is_cut = True
        for end in (self.client, self.server):
            with suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)

    def record(self, chunk):
        """What `chunk` runs, as statement and parameters. A prepared one counts when bound."""
        self.sent += chunk
        for kind, body in self._new_messages():
            if kind == b"Q":
                yield body, b""
            elif kind == b"P":
                name, text, _ = body.split(b"\0", 2)
                self._prepared[name] = text
            elif kind == b"B":
                _portal, name, parameters = body.split(b"\0", 2)
                yield name + b" " + self._prepared.get(name, b""), parameters

    def _new_messages(self):
        while len(self.sent) >= self._parsed + 5:
            # Start-up messages have no type byte: they begin with their length's zero high byte.
            start = self._parsed + (self.sent[self._parsed] != 0)
            end = start + int.from_bytes(self.sent[start : start + 4])
            if end > len(self.sent):
                return
            kind, self._parsed = bytes(self.sent[self._parsed : start]), end
            yield kind, bytes(self.sent[start + 4 : end])
