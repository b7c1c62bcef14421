import logging
import pickle

import pytest

from support.apps import at_once, finish, kind
from support.plugins import handle
from trioqueue.integrations.logging import Logging

log = logging.getLogger("shop")
FORMAT = logging.Formatter("%(job_id)s %(job_kind)s %(job_queue)s %(job_attempt)s %(message)s")


@pytest.fixture(autouse=True)
def _restore_the_factory():
    factory = logging.getLogRecordFactory()
    yield
    logging.setLogRecordFactory(factory)


def records(caplog):
    return [record for record in caplog.records if record.name == "shop"]


@pytest.mark.parametrize("style", ["trio", "asyncio", "def", "process"])
async def test_records_name_their_job_inside_a_handler_and_none_outside(make_app, caplog, style):
    def blocking(job):
        log.warning("inside")
        assert job.attempt == 2

    async def handler(job):
        blocking(job)

    app, Mail = make_app(plugins=[Logging()]), kind("mail", queue="post", retry=at_once)
    if style == "def":
        handle(app, Mail, blocking)
    else:
        handle(app, Mail, blocking if style == "process" else handler, runner=style)
    log.warning("before")
    async with app.running(signals=False):
        job = await finish(app, Mail())
        log.warning("after")

    assert [FORMAT.format(record) for record in records(caplog)] == [
        "None None None None before",
        f"{job.id} mail post 1 inside",
        f"{job.id} mail post 2 inside",
        "None None None None after",
    ]


async def test_a_users_own_extra_wins_and_the_standard_fields_stay_guarded(make_app, caplog):
    def say(job=None):
        log.warning("said", extra={"job_id": "mine", "other": 1})

    app, Kind = make_app(plugins=[Logging()]), kind(max_attempts=1)
    handle(app, Kind, say)
    async with app.running(signals=False):
        await finish(app, Kind())
    say()

    assert [(r.job_id, r.job_kind, r.other) for r in records(caplog)] == [
        ("mine", "work", 1),
        ("mine", None, 1),
    ]
    with pytest.raises(KeyError):
        log.warning("said", extra={"name": "taken"})


def test_a_record_pickles_without_this_package(caplog):
    Logging()
    log.warning("sent")
    pickled = pickle.dumps(records(caplog)[0])
    assert b"trioqueue.integrations" not in pickled
    assert FORMAT.format(pickle.loads(pickled)) == "None None None None sent"


async def test_it_wraps_other_factories_once_even_one_that_came_later(make_app, caplog):
    def theirs(*args, **kwargs):
        record = logging.LogRecord(*args, **kwargs)
        record.region = "eu"
        return record

    app, Kind = make_app(plugins=[Logging()]), kind()
    logging.setLogRecordFactory(theirs)
    handle(app, Kind, lambda job: log.warning("inside"))
    async with app.running(signals=False):
        job = await finish(app, Kind())
    factory = logging.getLogRecordFactory()
    Logging()

    assert [(r.job_id, r.region) for r in records(caplog)] == [(job.id, "eu")]
    assert logging.getLogRecordFactory() is factory
