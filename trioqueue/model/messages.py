"""Pub/Sub's values. A delivery is a job, whose kind and queue are both `subscription@topic`."""

from collections.abc import Iterable, Mapping
from datetime import datetime
from typing import Any, TypedDict, Unpack

import attrs

from trioqueue.model.app_type import App
from trioqueue.model.checks import check_known, check_name
from trioqueue.model.durations import Duration
from trioqueue.model.errors import InvalidJob
from trioqueue.model.job import Job
from trioqueue.model.options import Inserted, Key
from trioqueue.model.retry import backoff


class PublishOptions(TypedDict, total=False):
    """What a publish may set."""

    attributes: Mapping[str, str] | None
    key: Key | None
    delay: Duration | None
    run_at: datetime | None
    priority: int | None
    tags: Iterable[str] | None
    metadata: Mapping[str, Any] | None


class Publish[Data]:
    """One message of a `publish_many` with options of its own, which win over the call's."""

    __slots__ = ("data", "options")

    def __init__(self, data: Data, **options: Unpack[PublishOptions]) -> None:
        self.data = data
        self.options = options


class Published(Inserted):
    """The answer to a publish: the message's id, and how many subscriptions will get it."""

    deliveries: int = 0


@attrs.frozen
class SubscriptionInfo:
    """A subscription, as the database holds it. It is `active` while a live process works it."""

    topic: str
    name: str
    max_attempts: int
    created_at: datetime
    active: bool

    @property
    def queue(self) -> str:
        """Its name for `app.queues` and `app.jobs`."""
        return delivery_queue(self.topic, self.name)


class Message[Data]:
    """One attempt at delivering a message to one subscription."""

    __slots__ = ("job",)

    def __init__(self, job: Job[Data]) -> None:
        #: The delivery, for `complete`, `step`, `errors` and the rest.
        self.job = job

    def __repr__(self) -> str:
        return f"<Message {self.id} for {self.job.queue} attempt {self.attempt}>"

    @property
    def id(self) -> int:
        """The same for every subscription and every attempt."""
        return self.job.message_id or self.job.id

    @property
    def data(self) -> Data:
        return self.job.args

    @property
    def attempt(self) -> int:
        return self.job.attempt

    @property
    def attributes(self) -> dict[str, str]:
        attributes: dict[str, str] = self.job.metadata.get("attributes", {})
        return attributes

    @property
    def key(self) -> str | None:
        return self.job.key

    @property
    def topic(self) -> str:
        return self.job.kind.partition("@")[2]

    @property
    def subscription(self) -> str:
        return self.job.kind.partition("@")[0]

    @property
    def published_at(self) -> datetime:
        return self.job.created_at

    @property
    def app(self) -> App:
        return self.job.app

    async def complete(self, conn: object) -> None:
        """Acknowledge the message in `conn`'s transaction, as `Job.complete` does."""
        await self.job.complete(conn)


def delivery_queue(topic: object, subscription: object, error: type[Exception] = InvalidJob) -> str:
    name = check_name(subscription, "a subscription's name", error)
    return f"{name}@{check_name(topic, 'the name of a topic', error)}"


delivery_retry = backoff(10, longest=600)


def as_insert_options(
    options: Mapping[str, Any], defaults: Mapping[str, Any] = {}
) -> dict[str, object]:
    """The options of a publish as those of an insert, with attributes stored in the metadata."""
    check_known(options, PublishOptions.__annotations__, "option", InvalidJob)
    converted = {name: value for name, value in options.items() if value is not None}
    if "attributes" not in converted and "metadata" not in converted:
        return converted
    metadata = converted.get("metadata", defaults.get("metadata")) or {}
    attributes = converted.pop("attributes", defaults.get("attributes"))
    if attributes is not None and isinstance(metadata, Mapping):
        if not isinstance(attributes, Mapping) or not all(
            isinstance(text, str) for pair in attributes.items() for text in pair
        ):
            raise InvalidJob("attributes must be a dict from strings to strings")
        converted["metadata"] = {**metadata, "attributes": dict(attributes)}
    return converted
