import contextlib

import fastapi
import pytest
import trio

from support.serving import Client, get, request, respond, serving
from trioqueue.model.errors import StartupError, TrioqueueError


def api_with(lifespan):
    return fastapi.FastAPI(lifespan=contextlib.asynccontextmanager(lifespan))


async def test_requests_see_its_state_and_unwind_before_it_ends():
    events, entered = [], trio.Event()

    async def lifespan(_):
        yield {"pool": "the pool"}
        events.append("closed")

    api = api_with(lifespan)

    @api.get("/")
    async def hang(request: fastapi.Request):
        try:
            entered.set()
            await trio.sleep_forever()
        finally:
            with trio.CancelScope(shield=True):
                await trio.sleep(0.05)
            events.append(f"released {request.state.pool}")

    async with serving(api) as server:
        with Client(server.address) as client:
            await client.send(request())
            await entered.wait()
    assert events == ["released the pool", "closed"]


async def returns(receive, send):
    pass


async def raises(receive, send):
    raise ValueError("this app handles only HTTP")


async def answers_as_if_to_a_request(receive, send):
    await receive()
    await respond(send)


async def starts_and_returns(receive, send):
    await receive()
    await send({"type": "lifespan.startup.complete"})


@pytest.mark.parametrize("way", [returns, raises, answers_as_if_to_a_request, starts_and_returns])
async def test_an_app_without_full_lifespan_support_is_served(way):
    async def app(scope, receive, send):
        await (way(receive, send) if scope["type"] == "lifespan" else respond(send))

    async with serving(app) as server:
        assert await get(server) == (200, b"hello")


@pytest.mark.parametrize("error", [OSError("no cache"), SystemExit("no cache")], ids=repr)
async def test_a_failed_startup_is_one_line_with_its_cause(error):
    async def lifespan(_):
        raise error
        yield

    with pytest.raises(StartupError) as caught:
        async with serving(api_with(lifespan)):
            pass
    reason = f"{type(error).__name__}: no cache"
    assert str(caught.value) == f"the ASGI app's lifespan failed to start: {reason}"
    assert caught.value.__cause__ is error


async def test_a_startup_failure_that_is_only_reported_ends_the_start_too():
    async def app(scope, receive, send):
        await receive()
        await send({"type": "lifespan.startup.failed", "message": "no cache"})
        await receive()

    with pytest.raises(StartupError, match=r"failed to start: no cache$"):
        async with serving(app):
            pass


async def test_a_failed_shutdown_raises():
    async def lifespan(_):
        yield
        raise OSError("cannot close")

    with pytest.raises(TrioqueueError, match="failed to shut down: OSError: cannot close"):
        async with serving(api_with(lifespan)):
            pass


async def test_a_crash_ends_the_service_once_its_requests_have_finished():
    entered, crashed, answered = trio.Event(), trio.Event(), []

    async def app(scope, receive, send):
        if scope["type"] == "lifespan":
            await starts_and_returns(receive, send)
            await entered.wait()
            crashed.set()
            raise OSError("lost the cache")
        entered.set()
        await crashed.wait()
        await trio.sleep(0.05)
        await respond(send)
        answered.append(True)

    async def request_and_wait():
        async with serving(app) as server:
            await get(server)
            await trio.sleep_forever()

    with pytest.raises(TrioqueueError, match="lifespan crashed: OSError: lost the cache"):
        await request_and_wait()
    assert answered
