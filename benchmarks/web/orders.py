"""A FastAPI service: each request saves an order with its job, and each job records its run."""

import attrs
import fastapi
import trio

import trioqueue

# No keys, so that an order or a run that happened twice shows as two rows.
TABLES = "create table orders (n bigint); create table runs (n bigint)"

api = fastapi.FastAPI()
app = trioqueue.App(http=api)


@trioqueue.job("ship")
@attrs.frozen
class Ship:
    n: int


@api.post("/orders/{n}")
async def order(n: int) -> int:
    await trio.sleep(n % 10 * 0.005)
    async with app.transaction() as conn:
        await conn.execute("insert into orders values (%s)", [n])
        await app.insert(Ship(n), conn=conn)
    return n


@app.handler(Ship)
async def ship(job: trioqueue.Job[Ship]) -> None:
    # First, and outside any transaction, so that a run that is cut short counts too.
    async with app.connection() as conn:
        await conn.execute("insert into runs values (%s)", [job.args.n])
    await trio.sleep(job.args.n % 7 * 0.03)
