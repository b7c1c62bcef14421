"""FastAPI with async SQLAlchemy: an order and its job commit together.

Run it with `uvicorn service:api`, with a PostgreSQL URL in TRIOQUEUE_DATABASE_URL or DATABASE_URL.
SQLAlchemy cannot open "embedded".
"""

import asyncio
import signal
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import fastapi
import pydantic
import sqlalchemy
from sqlalchemy import orm
from sqlalchemy.ext.asyncio import AsyncSession, async_sessionmaker, create_async_engine

import trioqueue


class Base(orm.DeclarativeBase):
    pass


class Order(Base):
    __tablename__ = "orders"

    id: orm.Mapped[int] = orm.mapped_column(primary_key=True)
    item: orm.Mapped[str]
    shipped: orm.Mapped[bool] = orm.mapped_column(default=False)


@trioqueue.job("ship_order")
class ShipOrder(pydantic.BaseModel):
    order_id: int


app = trioqueue.App(runner="asyncio")


@asynccontextmanager
async def open_database() -> AsyncIterator[async_sessionmaker[AsyncSession]]:
    url = sqlalchemy.make_url(app.settings.database).set(drivername="postgresql+psycopg")
    engine = create_async_engine(url)
    try:
        async with engine.begin() as conn:
            await conn.run_sync(Base.metadata.create_all)
        yield async_sessionmaker(engine)
    finally:
        await engine.dispose()


sessions = app.resource(open_database)


@app.handler(ShipOrder)
async def ship_order(job: trioqueue.Job[ShipOrder]) -> None:
    async with sessions.value.begin() as session:
        order = await session.get_one(Order, job.args.order_id)
        order.shipped = True
        await job.complete(session)


async def stop_server_with_runtime() -> None:
    await app.shutdown.signal()  # a task or a resource has crashed, say
    signal.raise_signal(signal.SIGTERM)


@asynccontextmanager
async def lifespan(api: fastapi.FastAPI) -> AsyncIterator[None]:
    async with app.running(signals=False):  # uvicorn handles the signals
        watcher = asyncio.create_task(stop_server_with_runtime())
        try:
            yield
        finally:
            watcher.cancel()


api = fastapi.FastAPI(lifespan=lifespan)


@api.post("/orders")
async def place_order(item: str) -> int:
    async with sessions.value.begin() as session:
        order = Order(item=item)
        session.add(order)
        await session.flush()
        await app.insert(ShipOrder(order_id=order.id), conn=session)
        if item == "unobtainium":
            raise fastapi.HTTPException(409, "out of stock")  # no order, and no job
        return order.id


@api.get("/orders/{id}/shipped")
async def is_shipped(id: int) -> bool:
    async with sessions.value() as session:
        return (await session.get_one(Order, id)).shipped
