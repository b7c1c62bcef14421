import contextlib

import pytest
import trio
import trio.testing

from support.serving import Client, hello, only, request, respond, serving


class Gate:
    """An app whose requests wait until it is opened."""

    def __init__(self):
        self.entered, self.opened = trio.Event(), trio.Event()

    async def __call__(self, scope, receive, send):
        if scope["type"] == "http":
            self.entered.set()
            await self.opened.wait()
            await respond(send)


async def test_a_request_in_flight_finishes_and_says_connection_close():
    gate = Gate()
    async with serving(gate) as server:
        with Client(server.address) as client:
            await client.send(request("/slow"))
            await gate.entered.wait()
            server.stop_intake()
            with trio.move_on_after(0.1) as waiting:
                await server.drain()
            assert waiting.cancelled_caught
            [work] = server.in_flight()
            assert (work.description, work.task.name) == ("HTTP request GET /slow", "HTTP request")
            gate.opened.set()
            status, headers, _ = await client.response()
            assert (status, headers[b"connection"], await client.rest()) == (200, b"close", b"")
            await server.drain()


async def test_a_new_connection_is_refused_at_once():
    async with serving(hello) as server:
        assert server.is_ready()
        server.stop_intake()
        assert not server.is_ready()
        with pytest.raises(ConnectionRefusedError):
            Client(server.address)


async def test_an_idle_connection_is_closed_while_a_request_still_runs():
    gate = Gate()
    async with serving(gate) as server:
        with Client(server.address) as idle, Client(server.address) as busy:
            assert b"connection" not in (await idle.get("/healthz"))[1]
            await busy.send(request())
            await gate.entered.wait()
            server.stop_intake()
            assert await idle.rest() == b""


async def test_connections_still_in_the_kernels_queue_are_served(mock_clock):
    async with serving(hello) as server:
        with contextlib.ExitStack() as stack:
            clients = [stack.enter_context(Client(server.address)) for _ in range(50)]
            server.stop_intake()
            await trio.testing.wait_all_tasks_blocked()
            async with trio.open_nursery() as nursery:
                for client in clients:
                    nursery.start_soon(client.send, request())
            assert [(await client.response())[0] for client in clients] == [200] * 50


@pytest.mark.parametrize("split", [1, 20, -8, -2])
async def test_a_request_that_has_begun_to_arrive_is_served(split):
    @only("http")
    async def app(scope, receive, send):
        body = b""
        while (message := await receive())["more_body"]:
            body += message["body"]
        await respond(send, body)

    sent = request("/", "content-length: 4", method="POST") + b"body"
    async with serving(app, shutdown_timeout=0.04) as server:
        with Client(server.address) as client:
            await client.get("/healthz")
            await client.send(sent[:split])
            server.stop_intake()
            await trio.sleep(0.1)  # well past the time that an idle connection gets
            assert len(server.in_flight()) == 1
            await client.send(sent[split:])
            assert (await client.response())[2] == b"body"


async def test_a_connection_that_never_speaks_does_not_hold_up_the_drain():
    async with serving(hello, shutdown_timeout=0.2) as server:
        with Client(server.address) as client:
            server.stop_intake()
            await server.drain()
            assert await client.rest() == b""


async def test_responses_say_connection_close_as_soon_as_readiness_fails():
    ready = True
    async with serving(hello, is_ready=lambda: ready) as server:
        with Client(server.address) as client:
            assert b"connection" not in (await client.get())[1]
            ready = False
            assert (await client.get())[1][b"connection"] == b"close"


async def test_the_drain_waits_for_work_that_follows_the_response():
    finished = []

    @only("http")
    async def app(scope, receive, send):
        await respond(send)
        await trio.sleep(0.2)
        finished.append(True)

    async with serving(app) as server:
        with Client(server.address) as client:
            await client.get()
        server.stop_intake()
        await server.drain()
        assert finished


async def test_an_interrupt_ends_a_response_that_its_client_has_stopped_reading(caplog):
    @only("http")
    async def app(scope, receive, send):
        await respond(send, b"x" * 2**25)

    async with serving(app) as server:
        with Client(server.address) as client:
            await client.send(request())
            await client.stream.receive_some(1)
            await trio.testing.wait_all_tasks_blocked()
            server.stop_intake()
            assert len(server.in_flight()) == 1
            server.interrupt()
            await server.settle()
            assert server.in_flight() == []
            assert len(await client.rest()) < 2**25
    assert "failed" not in caplog.text
