"""Reports every failed attempt to Sentry, in the trace of its insert, and without its args."""

import functools
import logging
from collections.abc import AsyncIterator, Iterator
from contextlib import AbstractContextManager, asynccontextmanager, contextmanager, nullcontext
from contextvars import ContextVar
from time import monotonic
from typing import Any
from weakref import WeakSet

from trioqueue import App, CancelJob, Event, EventType, InsertParams, Job, Metric, Plugin, Snooze
from trioqueue.bridge.loops import in_thread
from trioqueue.model.carriers import carried_packages, carriers
from trioqueue.model.errors import needs_extra
from trioqueue.model.outcomes import is_last_failure, plain_signal
from trioqueue.model.tracebacks import related_errors, start_at_users_code
from trioqueue.plugins.work import holds_cancellation

with needs_extra("sentry"):
    import sentry_sdk
    from sentry_sdk.scope import use_isolation_scope
    from sentry_sdk.serializer import serialize
    from sentry_sdk.utils import capture_internal_exceptions, event_from_exception

logger = logging.getLogger("trioqueue")

#: The key of a job's metadata that carries its trace, as in `{"sentry": {"sentry-trace": ...}}`.
METADATA_KEY = "sentry"

# Flushes get half of the grace. Ending within that keeps Sentry's outage from failing a shutdown.
_SHARE_OF_GRACE = 0.4

# The attribute in which an error takes a child process's scope back to the worker.
_CHILDS_SCOPE = "_trioqueue_sentry_scope"
_MERGED, _REPLACED = ("tags", "extra", "contexts"), ("user", "level", "fingerprint", "breadcrumbs")

# In a child process, which runs no `work` middleware: the headers of its worker's span.
_workers_trace: ContextVar[dict[str, str]] = ContextVar("trioqueue.sentry_trace")


class Sentry(Plugin):
    """Runs each attempt in a scope of its own, and sends each failure as an event.

    Call `sentry_sdk.init` as usual; until then this does nothing. Give it to producers too, so that
    an attempt continues the trace of its insert. With `continue_trace=False`, each starts its own.
    """

    def __init__(self, *, continue_trace: bool = True) -> None:
        self._continue_trace = continue_trace
        self._program_scope = sentry_sdk.Scope()
        self._flush_seconds = 0.0
        self._reported: WeakSet[Job[Any]] = WeakSet()
        _keep_args_out_of_log_events()

    def __reduce__(self) -> tuple[Any, ...]:
        return functools.partial(type(self), continue_trace=self._continue_trace), ()

    @asynccontextmanager
    async def lifespan(self, app: App) -> AsyncIterator[None]:
        # Jobs start with clean context variables, so they would miss the program's own tags.
        self._program_scope = sentry_sdk.get_isolation_scope()
        self._flush_seconds = app.settings.flush_grace * _SHARE_OF_GRACE
        yield

    def insert_begin(self, params: InsertParams) -> None:
        if sentry_sdk.is_initialized():
            params.metadata[METADATA_KEY] = _current_trace()

    @asynccontextmanager
    async def work(self, job: Job[Any]) -> AsyncIterator[None]:
        with self._scope_of(job, self._inserts_trace(job)):
            span = sentry_sdk.start_span(
                name=job.kind, attributes=_attributes_of(job), parent_span=None
            )
            try:
                yield
            except BaseException as raised:
                error = plain_signal(raised)
                if not (isinstance(error, Snooze | CancelJob) or holds_cancellation(error)):
                    span.status = "error"
                    self._reported.add(job)
                    _adopt_childs_scope(raised)
                    _capture(error, is_final=is_last_failure(job._attempt, error))
                raise
            finally:
                span.end()

    def around_handler(self, job: Job[Any]) -> AbstractContextManager[None]:
        trace = _workers_trace.get(None)
        return nullcontext() if trace is None else self._in_child(job, trace)

    def on_event(self, event: Event) -> None:
        """For the failures that no middleware sees, such as a job's last crash."""
        job, is_final = event.job, event.type is EventType.DISCARDED
        if (is_final or event.type is EventType.FAILED) and job not in self._reported:
            with self._scope_of(job, self._inserts_trace(job)) as scope:
                if event.error is not None:
                    _capture(event.error, is_final=is_final)
                else:
                    reason = f": {job.errors[-1]}" if job.errors else ""
                    scope.set_tag("job.discarded", is_final)
                    scope.fingerprint = ["trioqueue", "discarded", job.kind]
                    sentry_sdk.capture_message(
                        f"a job of {job.kind} was discarded{reason}", "error"
                    )

    def on_metric(self, metric: Metric) -> None:
        if metric.name == "job.crashes":
            with use_isolation_scope(self._program_scope.fork()):
                sentry_sdk.set_tag("job.queue", metric.queue)
                sentry_sdk.set_extra("jobs", metric.value)
                message = f"a process died while it ran jobs of queue {metric.queue}"
                sentry_sdk.capture_message(message, "error")

    async def flush(self) -> None:
        client, began, has_sent = sentry_sdk.get_client(), monotonic(), False
        try:
            await in_thread(functools.partial(client.flush, self._flush_seconds))
            has_sent = monotonic() - began < self._flush_seconds
        finally:
            if client.is_active() and not has_sent:
                logger.warning("Sentry did not take the last events in time, so they may be lost")
                # The SDK's own exit hook would wait for the same server all over again.
                client.options["shutdown_timeout"] = 0

    def _inserts_trace(self, job: Job[Any]) -> dict[str, str]:
        # Any producer may have written it, so its shape is not taken for granted.
        headers = job.metadata.get(METADATA_KEY) if self._continue_trace else None
        given = headers.items() if isinstance(headers, dict) else ()
        return {name: text for name, text in given if isinstance(text, str)}

    @contextmanager
    def _scope_of(self, job: Job[Any], trace: dict[str, str]) -> Iterator[sentry_sdk.Scope]:
        with use_isolation_scope(scope := self._program_scope.fork()):
            scope.clear_breadcrumbs()
            scope.add_event_processor(_without_variables)
            fields = {"kind": job.kind, "id": job.id, "queue": job.queue, "attempt": job.attempt}
            scope.set_tags({f"job.{name}": value for name, value in fields.items()})
            sentry_sdk.set_transaction_name(job.kind, "task")
            sentry_sdk.continue_trace(trace)
            yield scope

    @contextmanager
    def _in_child(self, job: Job[Any], trace: dict[str, str]) -> Iterator[None]:
        """The worker sends the event, since plugins there may yet change the outcome."""
        with self._scope_of(job, trace) as scope:
            try:
                yield
            except BaseException as error:
                event: Any = {}
                for each in scope, sentry_sdk.get_current_scope():
                    event = each.apply_to_event(event, {}) or event
                event["contexts"].pop("trace", None)
                kept = {name: event[name] for name in (*_MERGED, *_REPLACED) if name in event}
                vars(error)[_CHILDS_SCOPE] = serialize(kept)
                raise


def _current_trace() -> dict[str, str]:
    return dict(sentry_sdk.get_current_scope().iter_trace_propagation_headers())


def _continue_in_child(trace: dict[str, str]) -> None:
    _workers_trace.set(trace)


carriers.append(lambda: functools.partial(_continue_in_child, _current_trace()))
carried_packages.add("sentry_sdk")


def _attributes_of(job: Job[Any]) -> dict[str, Any]:
    """By Sentry's conventions for queues."""
    waited = (job.started_at - job.run_at).total_seconds()
    return {
        "sentry.op": "queue.process",
        "sentry.origin": "auto.queue.trioqueue",
        "sentry.segment.name.source": "task",
        "messaging.system": "trioqueue",
        "messaging.destination.name": job.queue,
        "messaging.message.id": str(job.id),
        "messaging.message.retry.count": job.attempt - 1,
        "messaging.message.receive.latency": max(waited, 0) * 1000,
    }


def _capture(error: BaseException, *, is_final: bool) -> None:
    if not sentry_sdk.is_initialized():
        return
    with capture_internal_exceptions():  # a fault here must not replace the job's own error
        start_at_users_code(error)
        sentry_sdk.set_tag("job.discarded", is_final)
        event, hint = event_from_exception(error, mechanism={"type": "trioqueue", "handled": False})
        sentry_sdk.capture_event(event, hint)


def _adopt_childs_scope(error: BaseException) -> None:
    found = (vars(each).get(_CHILDS_SCOPE) for each in related_errors(error))
    if (childs := next(filter(None, found), None)) is None:
        return

    def merge(event: Any, hint: object) -> Any:
        merged = {name: event.get(name, {}) | childs.get(name, {}) for name in _MERGED}
        return event | childs | merged

    sentry_sdk.get_isolation_scope().add_event_processor(merge)


def _without_variables(event: Any, hint: object) -> Any:
    """A function's args are among its local variables, and so is all that was made of them."""
    for stack in ("exception", "threads"):
        for value in event.get(stack, {}).get("values", ()):
            for frame in (value.get("stacktrace") or {}).get("frames", ()):
                frame.pop("vars", None)
    return event


@functools.cache
def _keep_args_out_of_log_events() -> None:
    """Sentry's logging integration may make events of our errors, outside any attempt's scope."""

    def process(event: Any, hint: object) -> Any:
        return _without_variables(event, hint) if event.get("logger") == "trioqueue" else event

    sentry_sdk.get_global_scope().add_event_processor(process)
