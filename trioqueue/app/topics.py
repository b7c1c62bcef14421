"""A topic, as a program declares it, publishes to it and subscribes to it."""

import logging
import math
import weakref
from collections.abc import Callable, Iterable
from functools import partial
from time import monotonic
from typing import TYPE_CHECKING, Any, Unpack, cast

from trioqueue.app.declarations import (
    HandlerDecorator,
    HandlerSpec,
    check_handler,
    is_async,
    tolerating_a_blocking_wrapper,
)
from trioqueue.app.sync import blocking
from trioqueue.model.checks import check_int, check_name
from trioqueue.model.codec import Codec
from trioqueue.model.durations import Duration
from trioqueue.model.errors import ConfigurationError, InvalidJob
from trioqueue.model.job import Job
from trioqueue.model.job_args import JobArgs
from trioqueue.model.kinds import KeySource, Kind, check_retry, fields_of, key_function
from trioqueue.model.messages import (
    Message,
    Publish,
    Published,
    PublishOptions,
    SubscriptionInfo,
    as_insert_options,
    delivery_queue,
    delivery_retry,
)
from trioqueue.model.omitted import OMITTED
from trioqueue.model.options import Insert
from trioqueue.model.queues import Queue, Rate
from trioqueue.model.records import JobRecord
from trioqueue.model.retry import RetryOn, RetryPolicy, check_retry_on
from trioqueue.model.settings import HandlerRunner, check_timeout
from trioqueue.plugins.base import Plugin
from trioqueue.plugins.stack import as_list
from trioqueue.store.connection import transactions

if TYPE_CHECKING:
    from trioqueue.app import App, Router

logger = logging.getLogger("trioqueue")


_WARN_EVERY = 60.0


class Topic[T]:
    """A named stream of messages of one class, each delivered to every subscription.

    Made by `app.topic` or `router.topic`.
    """

    def __init__(self, router: Router, name: str, cls: type[T], key: KeySource | None) -> None:
        self.name = check_name(name, "the name of a topic", ConfigurationError)
        self.type = cls
        self.sync = SyncTopic(self)
        self._router = router
        self._kind = Kind(
            name=name,
            cls=cls,
            codec=Codec(cls, getattr(cls, "__name__", name)),
            options={"queue": name, "priority": 0},
            key=key_function(key, fields_of(cls, "a topic")),
            is_topic=True,
        )
        self._warned_at: weakref.WeakKeyDictionary[App, float] = weakref.WeakKeyDictionary()

    def __repr__(self) -> str:
        return f"<Topic {self.name} of {self.type.__name__}>"

    @property
    def app(self) -> App:
        """The app that includes it. If several do, the one whose handler or block is calling.

        Failing that, the only one that is connected, or, if none is, the last to include it.
        """
        return self._router._app_of("topic", self.name)

    def subscribe(
        self,
        name: str,
        *,
        concurrency: int = 100,
        global_limit: int | None = None,
        key_limit: int | None = None,
        rate: Rate | None = None,
        key_rate: Rate | None = None,
        ordered: bool | None = None,
        fair: bool = False,
        timeout: Duration | None = 30,
        retry: RetryPolicy | None = None,
        retry_on: RetryOn | None = None,
        max_attempts: int = 100,
        runner: HandlerRunner | None = None,
        plugins: Iterable[Plugin] = (),
    ) -> HandlerDecorator[Message[T]]:
        """Register a subscriber. Delivery is `ordered` if the topic has a key."""
        queue_name = delivery_queue(self.name, name, ConfigurationError)
        if ordered is None:
            ordered = self._kind.key is not None
        queue = Queue(concurrency, global_limit, key_limit, rate, key_rate, ordered, fair)
        attempts = check_int(max_attempts, "max_attempts", ConfigurationError)
        kind = Kind(
            name=queue_name,
            cls=self.type,
            # A publisher may add fields for other subscribers, so unknown ones are dropped.
            ignored_fields=frozenset("*"),
            codec=self._kind.codec,
            options={"queue": queue_name, "priority": 0, "max_attempts": attempts},
            timeout=check_timeout(timeout, "timeout"),
            retry=check_retry(retry) or delivery_retry,
            retry_on=check_retry_on(retry_on),
            plugins=as_list(plugins, "plugins"),
        )

        def register[R](function: Callable[[Message[T]], R], /) -> Callable[[Message[T]], R]:
            check_handler(function, "message", runner)
            deliver = partial(_deliver, tolerating_a_blocking_wrapper(function))
            self._router._declare([HandlerSpec(kind, deliver, is_async(function), runner, queue)])
            return function

        return register

    async def publish(
        self, data: T, *, conn: object = OMITTED, **options: Unpack[PublishOptions]
    ) -> Published:
        """Publish one message, in `conn`'s transaction if one is given."""
        [published] = await self.publish_many([data], conn=conn, **options)
        return published

    async def publish_many(
        self,
        messages: Iterable[T | Publish[T]],
        *,
        conn: object = OMITTED,
        **options: Unpack[PublishOptions],
    ) -> list[Published]:
        """Publish all or none. Wrap one in `Publish` to give it options of its own."""
        app = self.app
        client = app._client
        conn = transactions.conn_for_insert(client.database, conn)
        items: Iterable[object] = (self._checked(message, options) for message in messages)
        if isinstance(messages, list | tuple):
            items = list(items)  # the inserter encodes a list in batches, which is faster
        answers = await client.inserter.insert(items, conn, as_insert_options(options), self._kind)
        published = [
            answer if isinstance(answer, Published) else Published(0, skipped=True)
            for answer in answers
        ]
        if published and not (published[0].deliveries or published[0].skipped):
            self._warn_of_no_subscription(app)
        return published

    async def subscriptions(self, *, conn: object = OMITTED) -> list[SubscriptionInfo]:
        """Those in the database, whichever service registered them."""
        return await self.app.topics.subscriptions(self.name, conn=conn)

    async def unsubscribe(self, subscription: str, *, conn: object = OMITTED) -> int:
        """Remove a subscription, and all that it has yet to receive. Returns how many that was."""
        return await self.app.topics.unsubscribe(self.name, subscription, conn=conn)

    async def dead_letters(
        self,
        subscription: str,
        *,
        limit: int = 100,
        after: int | None = None,
        conn: object = OMITTED,
    ) -> list[JobRecord]:
        """One page of the deliveries that used up their attempts, oldest first."""
        return await self.app.topics.dead_letters(
            self.name, subscription, limit=limit, after=after, conn=conn
        )

    async def replay(
        self, subscription: str, ids: Iterable[int] | None = None, *, conn: object = OMITTED
    ) -> int:
        """Deliver all dead letters again, or those with these ids. Returns how many."""
        return await self.app.topics.replay(self.name, subscription, ids, conn=conn)

    def _checked(self, message: T | Publish[T], defaults: PublishOptions) -> object:
        data = message.data if isinstance(message, Publish) else message
        if type(data) is not self.type:
            raise InvalidJob(
                f"topic {self.name} takes a {self.type.__name__}, not a {type(data).__name__}"
            )
        if isinstance(message, Publish):
            options: Any = as_insert_options(message.options, defaults)
            return Insert(cast(JobArgs, data), **options)
        return data

    def _warn_of_no_subscription(self, app: App) -> None:
        if monotonic() - self._warned_at.get(app, -math.inf) >= _WARN_EVERY:
            self._warned_at[app] = monotonic()
            logger.warning("topic %s has no subscription, so its messages reach nobody", self.name)


def _deliver[T](subscriber: Callable[[Message[T]], object], job: Job[T]) -> object:
    return subscriber(Message(job))


class SyncTopic[T]:
    """`topic.sync`: the topic's methods, blocking."""

    def __init__(self, topic: Topic[T]) -> None:
        def app() -> App:
            return topic.app

        self.publish = blocking(app, topic.publish, inserts=True)
        self.publish_many = blocking(app, topic.publish_many, inserts=True)
        self.subscriptions = blocking(app, topic.subscriptions)
        self.unsubscribe = blocking(app, topic.unsubscribe)
        self.dead_letters = blocking(app, topic.dead_letters)
        self.replay = blocking(app, topic.replay)
