"""Shows jobs to the insert plugins as `InsertParams`, and checks what they made of them."""

import marshal
from collections.abc import Hashable, Sequence

from msgspec.structs import replace

from trioqueue.model.checks import check_name
from trioqueue.model.codec import check_encoded, from_json
from trioqueue.model.errors import InvalidJob
from trioqueue.model.options import Options, check_key, check_options
from trioqueue.plugins.base import InsertParams
from trioqueue.store.inserts import InsertGroup, NewJob, add_jobs


def to_params(job: NewJob, args: object, topic: str | None) -> InsertParams:
    options = job.options
    return InsertParams(
        kind=options.kind,
        encoded_args=job.args,
        queue=options.queue,
        priority=options.priority,
        max_attempts=options.max_attempts,
        delay=options.delay,
        run_at=options.run_at,
        tags=list(options.tags or ()),
        metadata=from_json(options.metadata) if options.metadata else {},
        key=job.key,
        topic=topic,
        args=args,
    )


def from_params(
    batch: Sequence[InsertParams], before: Sequence[NewJob], max_bytes: int
) -> list[InsertGroup]:
    groups: list[InsertGroup] = []
    # Most plugins change a whole batch alike, so one check serves many jobs.
    checked: dict[Hashable, Options] = {}
    for params, job in zip(batch, before, strict=True):
        options, encoded, key = job.options, job.args, job.key
        try:
            if params.encoded_args is not encoded:
                encoded = check_encoded(params.encoded_args, "encoded_args", max_bytes)
            if params.key is not key:
                key = None if params.key is None else check_key(params.key, "key", InvalidJob)
            change = id(options), _fingerprint(params)
            if (changed := checked.get(change)) is None:
                changed = checked[change] = _check_changes(params, options)
        except InvalidJob as error:
            raise InvalidJob(f"after the insert plugins of {options.kind}: {error}") from None
        add_jobs(groups, changed, [encoded], [key], [job.unique_key])
    return groups


def _fingerprint(params: InsertParams) -> Hashable:
    """Equal only for options that are the same, which `==` is not: it takes 1 for `True`."""
    run_at = None if params.run_at is None else repr(params.run_at)
    plain = params.kind, params.queue, params.priority, params.max_attempts, params.delay, run_at
    try:
        return marshal.dumps((plain, params.tags, params.metadata), 2)
    except ValueError:  # it holds more than built-in values
        return id(params)


def _check_changes(params: InsertParams, options: Options) -> Options:
    changed = {
        name: value
        for name in ("queue", "priority", "max_attempts", "delay", "run_at")
        if (value := getattr(params, name)) is not getattr(options, name)
    }
    cleared = {name: None for name in ("delay", "run_at") if getattr(params, name) is None}
    collections = {"tags": params.tags or (), "metadata": params.metadata or {}}
    kind = check_name(params.kind, "kind", InvalidJob)
    return replace(options, kind=kind, **cleared | check_options(changed | collections))
