"""Bulk inserts of args like a real service's, and of jobs that each have their own options."""

import time
from datetime import UTC, datetime
from uuid import UUID, uuid4

import attrs
import pydantic

import trioqueue
from benchmarks import roles


@attrs.frozen
class Line:
    """A part of an `Order`."""

    sku: str
    quantity: int
    price: float


@trioqueue.job("order")
@attrs.frozen
class Order:
    """Nested args, in attrs."""

    id: UUID
    placed_at: datetime
    lines: list[Line]


class LineModel(pydantic.BaseModel):
    """A part of an `OrderModel`."""

    sku: str
    quantity: int
    price: float


@trioqueue.job("order-model")
class OrderModel(pydantic.BaseModel):
    """The same args, in pydantic."""

    id: UUID
    placed_at: datetime
    lines: list[LineModel]


CLASSES = {"attrs": (Order, Line), "pydantic": (OrderModel, LineModel)}


def measure(trial, jobs):
    figures = {}
    for name in CLASSES:
        figures[f"inserts/s, {name}"] = jobs / trial.call(insert_nested, jobs, name)
        trial.verify(waiting=jobs)
        trial.start_afresh()
    for name, gather in ("own tags and metadata", list), ("the same from an iterator", iter):
        figures[f"inserts/s, {name}"] = jobs / trial.call(insert_tagged, jobs, gather)
        trial.verify(waiting=jobs)
        trial.start_afresh()
    return figures


async def insert_nested(system, url, parent, jobs, name):
    order, line = CLASSES[name]

    def make(n):
        lines = [line(sku=f"sku-{n}-{k}", quantity=k, price=9.9) for k in (1, 2, 3)]
        return order(id=uuid4(), placed_at=datetime.now(UTC), lines=lines)

    return await _seconds_inserting(url, (list(map(make, ns)) for ns in roles.batches(jobs)))


async def insert_tagged(system, url, parent, jobs, gather):
    def make(n):
        return trioqueue.Insert(system.Noop(n), tags=[f"customer-{n}"], metadata={"request": n})

    # Lazily, so that making each `Insert`, which is trioqueue's work, is timed.
    return await _seconds_inserting(url, (map(make, ns) for ns in roles.batches(jobs)), gather)


async def _seconds_inserting(url, batches, gather=list):
    """The clock stops while a batch is made: building nested args is their library's work."""
    seconds = 0.0
    async with trioqueue.App(url).connect() as app:
        for batch in batches:
            start = time.perf_counter()
            await app.insert_many(gather(batch))
            seconds += time.perf_counter() - start
    return seconds
