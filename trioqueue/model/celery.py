"""What to write in place of Celery's names, for the errors that people from Celery will meet."""

_BACKOFF = "write retry=trioqueue.backoff(1, longest=600)"
_ATTEMPTS = "write max_attempts=, which also counts the first run"
_TIMEOUT = 'write timeout=, and runner="process" to have the handler killed'
_ACKS = "drop it: a job always runs again if its worker dies"
_RESULTS = "drop it: a result is stored unless it is None"
_JSON = "drop it: args are always JSON, typed by their annotations"
_QUEUE = "write queue="
_CHAIN = "insert the next job with after=[inserted]"
_ON_FAILURE = "use a plugin's job_finalize, which is told of each job that is discarded"
_DATABASE = "drop it: jobs and results are in PostgreSQL, as in App('postgresql://host/name')"
_INCLUDE = "import the modules, and call app.include(router) for each one's Router"
_PERIODIC = "declare each schedule with app.periodic(name, schedule, args)"

#: Those of `@app.task`, of `apply_async` and of `Celery()`.
OPTIONS = {
    "bind": "drop it and self, and call trioqueue.current_job()",
    "base": "put what the base class does in a plugin, and write plugins=[...]",
    "max_retries": _ATTEMPTS,
    "retry_kwargs": _ATTEMPTS,
    "autoretry_for": "write retry_on=",
    "dont_autoretry_for": "catch those errors, and raise trioqueue.Discard",
    "default_retry_delay": "write retry=trioqueue.backoff(180, factor=1)",
    **dict.fromkeys(["retry_backoff", "retry_backoff_max", "retry_jitter"], _BACKOFF),
    **dict.fromkeys(["time_limit", "soft_time_limit"], f"on the kind, {_TIMEOUT}"),
    **dict.fromkeys(["acks_late", "reject_on_worker_lost"], _ACKS),
    **dict.fromkeys(["ignore_result", "track_started"], _RESULTS),
    **dict.fromkeys(["serializer", "pydantic"], _JSON),
    **dict.fromkeys(["routing_key", "exchange"], _QUEUE),
    "rate_limit": "give its queue a rate, as in trioqueue.Queue(rate=trioqueue.Rate(10, per=60))",
    "countdown": "write delay= on the insert",
    "eta": "write run_at= on the insert",
    "expires": "in the handler, raise trioqueue.CancelJob if job.created_at is too long ago",
    "headers": "write metadata= on the insert",
    "task_id": "the database numbers jobs; against duplicates, give the kind unique=",
    "link": _CHAIN,
    "link_error": _ON_FAILURE,
    **dict.fromkeys(["broker", "broker_url", "backend", "result_backend"], _DATABASE),
    "include": _INCLUDE,
    "beat_schedule": _PERIODIC,
}

_INSERT = "{0}.sync.insert(...), or in async code `await {0}.insert(...)`"
_ARGS = "write {0}.args(...), which app.insert, app.insert_many and app.periodic take"
_MANY = "write app.insert_many([{0}.args(...), ...])"

#: Those of a task. `{0}` stands for its name.
OF_A_TASK = {
    "delay": f"write {_INSERT}",
    "delay_on_commit": "write {0}.sync.insert(...), which joins Django's atomic()",
    **dict.fromkeys(
        ["apply_async", "apply_async_on_commit"],
        "write {0}.options(delay=60).sync.insert(...), or in async code "
        "`await {0}.options(delay=60).insert(...)`",
    ),
    **dict.fromkeys(["s", "si", "signature", "subtask"], _ARGS),
    **dict.fromkeys(["map", "starmap", "chunks"], _MANY),
    **dict.fromkeys(["run", "apply"], "call {0}(...), or testing.perform(app, {0}.args(...))"),
    "retry": "let the error escape, or raise trioqueue.Snooze(delay) to wait without failing",
    "request": "call trioqueue.current_job()",
    "AsyncResult": "call app.jobs.result(id)",
}

OF_AN_APP = {
    "send_task": 'write app.insert(trioqueue.untyped("name")(n=1))',
    "autodiscover_tasks": _INCLUDE,
    **dict.fromkeys(["conf", "config_from_object"], "pass settings to App() or app.configure()"),
    **dict.fromkeys(["add_periodic_task", "on_after_configure"], _PERIODIC),
    "AsyncResult": OF_A_TASK["AsyncResult"],
    "control": "use app.jobs.cancel, app.queues.pause and app.workers.list",
}

OF_A_RESULT = {
    "get": "call app.sync.jobs.result(inserted), or `await app.jobs.result(inserted)`",
    **dict.fromkeys(["ready", "state", "status"], "look at the state of app.jobs.get(inserted.id)"),
    "revoke": "call app.jobs.cancel(inserted.id)",
}


def missing(owner: object, name: str, remedies: dict[str, str], called: str) -> object:
    """For `__getattr__`: raises the usual error, or for one of Celery's names, a better one."""
    if name in remedies:
        raise AttributeError(f"{called}.{name} is Celery's; {remedies[name].format(called)}")
    return object.__getattribute__(owner, name)
