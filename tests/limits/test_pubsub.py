import attrs
import psycopg
import pytest
import trio

import trioqueue
from support import processes
from support.apps import at_once, until


@attrs.frozen
class Signup:
    user: str | None
    n: int = 0


def subscriber(topic, name, **options):
    received = []

    @topic.subscribe(name, **options)
    async def receive(message):
        received.append(message)

    return received


async def register(app):
    async with app.running(signals=False):
        pass


async def test_every_subscription_gets_each_message_with_its_id_and_attributes(app):
    signups = app.topic("signups", Signup)
    inboxes = [subscriber(signups, name) for name in ("welcome", "audit")]
    async with app.running(signals=False):
        published = await signups.publish_many(
            [Signup("a"), trioqueue.Publish(Signup("b"), attributes={"source": "own"})],
            attributes={"source": "shared"},
        )
        await until(lambda: all(len(inbox) == 2 for inbox in inboxes))
    assert [message.deliveries for message in published] == [2, 2]
    for inbox in inboxes:
        assert sorted((m.id, m.data, m.attempt, m.attributes["source"]) for m in inbox) == [
            (published[0].id, Signup("a"), 1, "shared"),
            (published[1].id, Signup("b"), 1, "own"),
        ]
    assert (inboxes[0][0].topic, inboxes[0][0].subscription) == ("signups", "welcome")


async def test_a_subscription_outlives_its_service_and_is_removed_only_by_hand(make_app, caplog):
    publisher, service = make_app(), make_app()
    signups = publisher.topic("signups", Signup)
    received = subscriber(service.topic("signups", Signup), "welcome")
    async with publisher.connect():
        assert (await signups.publish(Signup("too early"))).deliveries == 0
        assert "topic signups has no subscription" in caplog.text
        await register(service)
        async with publisher.transaction() as conn:
            await signups.publish(Signup("rolled back"), conn=conn)
            raise psycopg.Rollback
        async with publisher.transaction() as conn:
            await signups.publish(Signup("while down"), conn=conn)
            with pytest.raises(trioqueue.UsageError, match="conn=None"):
                await signups.publish(Signup("forgotten"))
        [stored] = await signups.subscriptions()
        assert (stored.name, stored.max_attempts, stored.active) == ("welcome", 100, False)
        async with service.running(signals=False):
            await until(lambda: received)

        await signups.publish(Signup("never"))
        assert await signups.unsubscribe("welcome") == 1
        assert await publisher.topics.subscriptions() == []
        assert (await signups.publish(Signup("too late"))).deliveries == 0
        with pytest.raises(trioqueue.SubscriptionNotFound):
            await signups.unsubscribe("welcome")
    assert [message.data.user for message in received] == ["while down"]


async def test_a_failing_message_holds_back_only_its_key_until_it_is_a_dead_letter(app):
    signups, seen, broken = app.topic("signups", Signup, key="user"), [], True

    @signups.subscribe("welcome", max_attempts=3, retry=lambda job: 0.1)
    async def welcome(message):
        seen.append(f"{message.key}{message.data.n}")
        assert not (broken and seen[-1] == "a1")

    async with app.running(signals=False):
        a1, *_ = await signups.publish_many([Signup("a", 1), Signup("a", 2), Signup("b", 1)])
        await until(lambda: "a2" in seen)
        assert "b1" in seen[:2]
        assert seen[-3:] == ["a1", "a1", "a2"]
        [dead] = await signups.dead_letters("welcome")
        assert (dead.message_id, dead.args, len(dead.errors)) == (a1.id, {"user": "a", "n": 1}, 3)

        # A replay has all its attempts again.
        assert await signups.replay("welcome") == 1
        assert (await app.jobs.wait(dead.id, 30)).attempt == 3
        broken = False
        assert await signups.replay("welcome", [dead.id]) == 1
        assert (await app.jobs.wait(dead.id, 30)).state == "completed"
        with pytest.raises(trioqueue.JobNotFound, match="not a dead letter"):
            await signups.replay("welcome", [dead.id])
    assert seen.count("a1") == 7


async def test_the_default_retry_starts_at_ten_seconds(app):
    signups = app.topic("signups", Signup)

    @signups.subscribe("welcome")
    async def welcome(message):
        raise ValueError

    async with app.running(signals=False):
        await signups.publish(Signup("a"))
        [job] = await until(lambda: app.jobs.list(state="retryable"))
    assert 9 <= (job.run_at - job.errors[0].at).total_seconds() <= 11


async def test_a_message_that_one_subscriber_cannot_decode_harms_no_other(make_app):
    @attrs.frozen
    class Stricter:
        email: str

    old, new = make_app(), make_app()
    signups = old.topic("signups", Signup)
    received = subscriber(signups, "old")
    refused = subscriber(new.topic("signups", Stricter), "new", max_attempts=2, retry=at_once)
    async with old.running(signals=False), new.running(signals=False):
        await signups.publish(Signup("a"))
        [dead] = await until(lambda: old.topics.dead_letters("signups", "new"))
        await until(lambda: received)
    assert "email" in dead.errors[0].error
    assert refused == []


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        ({"user": "a"}, {}, "takes a Signup, not a dict"),
        (Signup(None), {}, "key is None, but topic signups is ordered"),
        (Signup(""), {}, "key of signups must be a string of 1 to"),
        (Signup("a", "1"), {}, r"Signup\.n"),
        (Signup("a"), {"attributes": {"n": 1}}, "strings to strings"),
        (Signup("a"), {"queue": "other"}, "unknown option 'queue'"),
    ],
)
async def test_a_bad_message_is_refused_with_its_batch(app, data, options, message):
    signups = app.topic("signups", Signup, key="user")
    subscriber(signups, "welcome")
    async with app.running(signals=False):
        with pytest.raises(trioqueue.InvalidJob, match=message):
            await signups.publish_many([Signup("fine"), data], **options)
        assert await app.jobs.count() == 0


def test_bad_topics_and_subscriptions_are_refused_when_declared():
    app = trioqueue.App()
    signups = app.topic("signups", Signup)
    subscriber(signups, "welcome")
    for declare, message in [
        (lambda: app.topic("signups", Signup), "topic signups is already"),
        (lambda: app.topic("a@b", Signup), "name of a topic"),
        (lambda: app.topic("plain", dict), "attrs class"),
        (lambda: app.topic("keyed", Signup, key="usr"), "did you mean 'user'"),
        (lambda: subscriber(signups, "welcome"), "welcome@signups is already"),
        (lambda: subscriber(signups, "other", global_limit=0), "global_limit"),
    ]:
        with pytest.raises(trioqueue.ConfigurationError, match=message):
            declare()


async def test_a_routers_topic_follows_its_app_and_only_picks_subscriptions(make_app):
    router = trioqueue.Router()
    signups = router.topic("signups", Signup)
    welcomed, audited = subscriber(signups, "welcome"), subscriber(signups, "audit")
    with pytest.raises(trioqueue.UsageError, match="include"):
        await signups.publish(Signup("a"))
    app = make_app(only=["welcome"])
    app.include(router)
    async with app.running(signals=False):
        assert (await signups.publish(Signup("a"))).deliveries == 2
        await until(lambda: welcomed)
        await trio.sleep(0.1)
        assert await app.jobs.count(queue="audit@signups", state="available") == 1
    assert audited == []


def test_a_service_of_only_subscribers_drains_on_a_signal(make_app, database_url, schema, tmp_path):
    source = """
        import attrs, trio, trioqueue

        @attrs.frozen
        class Signup:
            user: str

        app = trioqueue.App()

        @app.topic("signups", Signup).subscribe("welcome", concurrency=1)
        async def welcome(message):
            print("began", message.data.user)
            await app.shutdown.signal()
            print("ended", await app.jobs.count(state="available"))

        app.run_blocking()
    """
    signups = make_app().topic("signups", Signup)
    environment = {"TRIOQUEUE_DATABASE_URL": database_url, "TRIOQUEUE_SCHEMA": schema}
    with processes.script(source, tmp_path, **environment) as service:
        processes.wait_until(signups.sync.subscriptions)
        signups.sync.publish_many([Signup("a"), Signup("b")])
        service.expect("began")
        assert service.stop() == 0
    assert service.lines == ["began a", "ended 1"]
