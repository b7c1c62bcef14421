"""What people from Celery write gets an error that names the right call."""

import copy

import pytest

import trioqueue
from trioqueue import ConfigurationError, Inserted, InvalidJob

app = trioqueue.App()


@app.function
def add(x: int, y: int = 0): ...


def plain(x): ...
def tidy(): ...
async def with_arguments(x): ...


@pytest.mark.parametrize(
    ("mistake", "error", "remedy"),
    [
        (lambda: app.task(plain), ConfigurationError, "write @app.function"),
        (lambda: app.task(with_arguments), ConfigurationError, "write @app.function"),
        (lambda: app.task()(with_arguments), ConfigurationError, "write @app.function"),
        (lambda: app.task(bind=True), ConfigurationError, "write @app.function"),
        (lambda: app.handler(add), ConfigurationError, "its own handler"),
        (lambda: add.delay(1, 2), AttributeError, "write add.sync.insert(...)"),
        (lambda: add.apply_async((1,)), AttributeError, "add.options(delay=60).sync.insert(...)"),
        (lambda: add.options(priority=1).delay(1), AttributeError, "write add.sync.insert(...)"),
        (lambda: add.sync.delay(1), AttributeError, "write add.sync.insert(...)"),
        (lambda: app.periodic("often", 5, tidy), ConfigurationError, "pass tidy.args(...)"),
        (lambda: add.s(1), AttributeError, "write add.args(...)"),
        (lambda: add.request, AttributeError, "trioqueue.current_job()"),
        (lambda: add.retry(), AttributeError, "trioqueue.Snooze"),
        (lambda: Inserted(1).get(), AttributeError, "app.sync.jobs.result(inserted)"),
        (lambda: app.send_task("add"), AttributeError, "trioqueue.untyped"),
        (lambda: app.function(bind=True), ConfigurationError, "trioqueue.current_job()"),
        (lambda: app.function(max_retries=3), ConfigurationError, "write max_attempts="),
        (lambda: app.function(autoretry_for=[OSError]), ConfigurationError, "write retry_on="),
        (lambda: app.function(retry_backoff=True), ConfigurationError, "trioqueue.backoff"),
        (lambda: app.function(time_limit=5), ConfigurationError, "write timeout="),
        (lambda: app.function(qeue="a"), ConfigurationError, "did you mean 'queue'"),
        (lambda: trioqueue.job("a", acks_late=True), ConfigurationError, "always runs again"),
        (lambda: app.sync.jobs.result(1, 30), trioqueue.UsageError, "write timeout=30"),
        (lambda: trioqueue.App(broker="redis://"), ConfigurationError, "in PostgreSQL"),
        (lambda: add.sync.insert(1, countdown=5), TypeError, "add.options(...).insert(...)"),
        (lambda: add.options(countdown=5).sync.insert(1), InvalidJob, "write delay="),
        (lambda: app.sync.insert(add.args(1), eta=1), InvalidJob, "write run_at="),
    ],
)
def test_the_error_names_the_right_call(mistake, error, remedy, database_url, schema):
    with app.configured(database_url, schema=schema), pytest.raises(error) as raised:
        mistake()
    assert remedy in str(raised.value)


def test_other_missing_names_fail_as_usual():
    for owner in (add, add.sync, app, Inserted(1)):
        with pytest.raises(AttributeError, match="has no attribute 'nothing'"):
            _ = owner.nothing
    assert copy.deepcopy(Inserted(1)) == Inserted(1)
    assert copy.copy(add.options(priority=1)).app is app
