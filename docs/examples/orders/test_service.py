import httpx
import pytest
from service import ShipOrder, api, app

from trioqueue import testing

pytestmark = pytest.mark.anyio


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.fixture
async def client():
    transport = httpx.ASGITransport(api)
    async with (
        testing.running(app),
        httpx.AsyncClient(transport=transport, base_url="http://test") as client,
    ):
        yield client


async def test_an_order_is_shipped(client):
    id = (await client.post("/orders?item=tea")).json()
    await testing.drain(app)
    assert (await client.get(f"/orders/{id}/shipped")).json() is True


async def test_a_refused_order_leaves_no_job(client):
    assert (await client.post("/orders?item=unobtainium")).status_code == 409
    assert await testing.inserted(app, ShipOrder) == []
