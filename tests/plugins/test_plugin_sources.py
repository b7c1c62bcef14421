"""Publishes, deliveries and periodic jobs pass through the plugins as jobs do."""

from contextlib import asynccontextmanager
from datetime import timedelta

import attrs

import trioqueue
from support.apps import Work, until
from support.plugins import Tracing, handle
from trioqueue import plugin


@attrs.frozen
class Signup:
    user: int


async def test_a_publish_is_one_insert_and_each_delivery_is_one_attempt(make_app):
    inserts, attempts, calls, received = [], [], [], []

    def insert_begin(params):
        inserts.append((params.topic, params.kind, params.queue, dict(params.metadata)))
        params.encoded_args = b'{"user": 8}'
        params.metadata["stamp"] = 1

    def work_begin(job):
        attempts.append((job.kind, job.queue, job.message_id, job.metadata["stamp"]))

    app = make_app(plugins=[plugin(insert_begin=insert_begin, work_begin=work_begin)])
    signups = app.topic("signups", Signup)

    async def receive(message):
        received.append((message.data, message.attributes))

    signups.subscribe("a")(receive)
    signups.subscribe("b", plugins=[Tracing("b", calls)])(receive)
    async with app.running(signals=False):
        sent = await signups.publish(Signup(7), attributes={"via": "web"})
        await until(lambda: len(received) == 2)

    assert inserts == [("signups", "signups", "signups", {"attributes": {"via": "web"}})]
    assert sorted(attempts) == [(name, name, sent.id, 1) for name in ("a@signups", "b@signups")]
    assert received == [(Signup(8), {"via": "web"})] * 2
    assert calls == ["b:work(", "b:work_begin", "b:work_end", "b:work)", "b:job_finalize"]


async def test_a_publish_can_be_skipped(make_app):
    @asynccontextmanager
    async def skipping(batch):
        raise trioqueue.Skip
        yield

    async with make_app(plugins=[plugin(insert_many=skipping)]).connect() as app:
        assert (await app.topic("signups", Signup).publish(Signup(7))).skipped


async def test_periodic_inserts_wait_until_periodic_jobs_start_has_succeeded(make_app, caplog):
    calls = []

    async def periodic_jobs_start(jobs):
        calls.append(list(jobs))
        if len(calls) == 1:
            raise ValueError("not yet")

    def insert_begin(params):
        calls.append("insert")
        params.metadata["stamp"] = 1

    hooks = plugin(periodic_jobs_start=periodic_jobs_start, insert_begin=insert_begin)
    app, stamps = make_app(plugins=[hooks]), []
    handle(app, Work, lambda job: stamps.append(job.metadata["stamp"]))
    schedule = app.periodic("often", timedelta(seconds=0.1), Work())
    async with app.running(signals=False):
        await until(lambda: len(stamps) >= 2)

    assert calls[:4] == [[schedule], [schedule], "insert", "insert"]
    assert "plugin(periodic_jobs_start=periodic_jobs_start) failed" in caplog.text
