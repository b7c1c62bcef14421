"""Functions in schedules, the test kit, the command line, and beside other versions of them."""

from datetime import date
from decimal import Decimal

import attrs
import pytest
from hypothesis import given
from hypothesis import strategies as st

import trioqueue
from support.apps import PATIENCE, finish
from support.processes import python
from trioqueue import testing
from trioqueue.testing import strategies

shop = trioqueue.App()


@shop.function(queue="bills")
async def bill(customer: int, amount: Decimal = Decimal(5), *notes: str, on: date | None = None):
    return str(amount)


@shop.function(retry=trioqueue.backoff(60))
async def bill_all(customers: list[int]):
    for customer in customers:
        await bill.insert(customer)


shop.periodic("monthly", "@monthly", bill_all.args([1, 2]))
shop.periodic("daily", "@daily", lambda tick: bill.args(3, on=tick.date()))


async def test_schedules_and_the_test_kit_take_functions(database_url, monkeypatch):
    monkeypatch.setenv("TRIOQUEUE_TEST_DATABASE_URL", database_url)
    async with testing.running(shop):
        await testing.tick(shop, "monthly")
        assert await testing.inserted(shop, bill_all) == [bill_all.args([1, 2])]
        assert [job.result for job in await testing.drain(shop)] == [None, "5", "5"]
        await testing.tick(shop, "daily")
        *billed, daily = await testing.inserted(shop, bill)
    assert billed == [bill.args(1), bill.args(customer=2)]
    assert (daily.customer, type(daily.on)) == (3, date)


@given(strategies.args(bill, customer=st.just(7)))
def test_strategies_draw_a_functions_arguments(args):
    outcome = testing.sync.perform(shop, args)
    assert (outcome.result, outcome.job.args, args.customer) == (str(args.amount), args, 7)


@given(strategies.jobs(bill_all))
def test_strategies_draw_a_functions_jobs(job):
    assert job.kind == "bill_all"
    assert all(type(customer) is int for customer in job.args.customers)


async def test_the_command_line_inserts_by_name_and_defaults_fill_in(app, database_url, schema):
    @app.function
    def greet(name: str, greeting: str = "Hello", *rest: int, **more: int) -> str:
        return f"{greeting}, {name}"

    command = "-m", "trioqueue", "jobs", "insert", "greet", '{"name": "Ada"}'
    async with app.running():
        with python(*command, TRIOQUEUE_DATABASE_URL=database_url, TRIOQUEUE_SCHEMA=schema) as cli:
            assert cli.wait() == 0
        assert await app.jobs.result(1, timeout=PATIENCE) == "Hello, Ada"


@pytest.mark.parametrize("was_a_class", [True, False])
async def test_jobs_outlive_a_change_of_the_signature(make_app, was_a_class):
    old, new = make_app(), make_app()
    if was_a_class:
        args = trioqueue.job("greet")(attrs.make_class("Greet", ["name", "title"]))
        old.handler(args)(lambda job: None)
    else:
        args = old.function("greet")(lambda name, title: None).args

    @new.function
    def greet(name, greeting="Hello"):
        return f"{greeting}, {name}"

    async with old.running():
        pass
    async with old.connect(), new.running():
        assert (await finish(old, args("Ada", "Dr"))).result == "Hello, Ada"
