"""The least that an ASGI app can do, so that only the server is measured.

Run as a script, it is served by plain Hypercorn on trio.
"""

import sys

import trio
from hypercorn.config import Config
from hypercorn.trio import serve

import trioqueue

BODY = b"Hello, world!"


async def hello(scope, receive, send):
    if scope["type"] == "lifespan":
        while True:
            await send({"type": f"{(await receive())['type']}.complete"})
    headers = [(b"content-type", b"text/plain"), (b"content-length", b"%d" % len(BODY))]
    await send({"type": "http.response.start", "status": 200, "headers": headers})
    await send({"type": "http.response.body", "body": BODY})


app = trioqueue.App(http=hello)

if __name__ == "__main__":
    # The last two are as trioqueue sets them.
    config = Config.from_mapping(
        bind=sys.argv[1], include_server_header=False, keep_alive_max_requests=sys.maxsize
    )
    trio.run(serve, hello, config)
