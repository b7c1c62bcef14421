"""A way to the database that adds a delay to each round trip."""

import asyncio
import collections
import tempfile
from contextlib import closing, contextmanager, suppress

from psycopg.conninfo import conninfo_to_dict

from benchmarks import on_uvloop
from benchmarks.child import Child


@contextmanager
def delayed(trial, seconds):
    """Yields the URL."""
    target = conninfo_to_dict(trial.url)
    socket = f".s.PGSQL.{target['port']}"
    with tempfile.TemporaryDirectory() as folder:
        ends = f"{folder}/{socket}", f"{target['host']}/{socket}"
        with closing(Child(relay, on_uvloop, trial.url, *ends, seconds)) as child:
            child.wait_until_ready()
            yield f"postgresql://{target['user']}@/{target['dbname']}?host={folder}"


async def relay(system, url, parent, path, target, seconds):
    loop = asyncio.get_running_loop()

    async def pump(reader, writer, delay):
        # A queue, because timers that fall due together may fire in any order.
        held = collections.deque()
        with suppress(ConnectionError):
            while chunk := await reader.read(2**20):
                if delay:
                    held.append(chunk)
                    loop.call_later(delay, lambda: writer.write(held.popleft()))
                else:
                    writer.write(chunk)
        loop.call_later(2 * seconds, writer.close)

    async def connect(from_client, to_client):
        from_server, to_server = await asyncio.open_unix_connection(target, limit=2**20)
        await asyncio.gather(pump(from_client, to_server, seconds), pump(from_server, to_client, 0))

    async with await asyncio.start_unix_server(connect, path, limit=2**20) as server:
        parent.send(None)
        await server.serve_forever()
