"""A simulated shop that keeps every page of the dashboard busy, for `demo --ui`."""

import itertools
import logging
import math
import random

import attrs
import trio

import trioqueue

app = trioqueue.App(
    queues={
        "payments": trioqueue.Queue(global_limit=20),
        "mail": trioqueue.Queue(rate=trioqueue.Rate(50)),
    },
    schema="shop",
    keep_completed=600,
)


@trioqueue.job("charge_card", queue="payments", max_attempts=3, key="order")
@attrs.frozen
class ChargeCard:
    """The shop's job that takes an order's payment."""

    order: int
    cents: int


@trioqueue.job("send_receipt", queue="mail", tags=["customer"])
@attrs.frozen
class SendReceipt:
    """The shop's job that mails a customer."""

    order: int
    to: str


@trioqueue.job("count_stock", queue="reports")
@attrs.frozen
class CountStock:
    """The shop's job that makes a report."""

    shelves: int


@attrs.frozen
class OrderPlaced:
    """The message that the shop publishes for each order."""

    order: int
    customer: int


orders = app.topic("orders", OrderPlaced, key="customer")
app.periodic("stock", 30, CountStock(shelves=5))
app.periodic("nightly-stock", "0 3 * * *", CountStock(shelves=50))


@app.handler(ChargeCard)
async def charge_card(job: trioqueue.Job[ChargeCard]) -> dict[str, int]:
    await job.step("check for fraud", lambda: "passed")
    await trio.sleep(random.uniform(0.1, 0.9))
    if job.args.order % 150 == 3:
        raise ValueError("the card was declined (a simulated fault)")
    if random.random() < 0.05:
        raise ConnectionError("the bank did not answer (a simulated fault)")
    return {"charged": job.args.cents}


@app.handler(SendReceipt)
async def send_receipt(job: trioqueue.Job[SendReceipt]) -> None:
    await trio.sleep(random.uniform(0.05, 0.3))


@app.handler(CountStock)
async def count_stock(job: trioqueue.Job[CountStock]) -> None:
    for shelf in range(job.args.shelves):
        await job.step(f"shelf {shelf}", trio.sleep, 2)


@orders.subscribe("warehouse", max_attempts=2, retry=lambda job: 1)
async def pack(message: trioqueue.Message[OrderPlaced]) -> None:
    if message.data.order % 200 == 5:
        raise LookupError("the item is not on its shelf (a simulated fault)")


@app.task(daemon=True)
async def take_orders() -> None:
    # Its failures are on the dashboard, and would scroll the address out of the terminal.
    logging.getLogger("trioqueue").setLevel(logging.CRITICAL)
    for order in itertools.count(1):
        customer = random.randrange(100)
        async with app.transaction() as conn:
            charge = await app.insert(ChargeCard(order, random.randrange(500, 9000)), conn=conn)
            receipt = SendReceipt(order, f"customer{customer}@example.com")
            await app.insert(receipt, after=[charge], conn=conn)
            await orders.publish(OrderPlaced(order, customer), conn=conn)
        await trio.sleep(random.expovariate(20 + 14 * math.sin(trio.current_time() / 25)))
