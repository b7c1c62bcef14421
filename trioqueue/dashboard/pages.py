"""The pages. None changes anything."""

from collections.abc import Sequence
from typing import Any

from starlette.requests import Request

from trioqueue import App, InvalidJob, JobRecord, QueueStats, State, bulk
from trioqueue.bridge.loops import in_thread
from trioqueue.dashboard import charts, confirmed, params
from trioqueue.dashboard.rendering import Page, Redirect, View
from trioqueue.dashboard.shown import job_as_shown
from trioqueue.model.messages import delivery_queue

_PAGE_SIZE = 50
_MOST_RELATED = 100
_WINDOWS = {600: "10 min", 7200: "2 h", 86400: "24 h"}


async def overview(app: App, request: Request) -> Page:
    window, queue = params.number(request, "window") or 600, params.text(request, "queue")
    stats = await _stats(app, queue)
    values = {
        "queue": queue,
        "window": window,
        "windows": _WINDOWS,
        "charts": charts.draw(await app.queues.activity(window, queue)),
        "queues": stats,
        "workers": sum(worker.live for worker in await app.workers.list()),
    }
    return Page("overview", queue or "Overview", values | _totals(stats))


async def queues(app: App, request: Request) -> Page:
    return Page("queues", "Queues", {"queues": await _stats(app)})


async def jobs(app: App, request: Request) -> Page | Redirect:
    if (id := params.number(request, "id")) is not None:
        return Redirect(f"/jobs/{id}")
    filters, after = params.filters(request), params.number(request, "after")
    found = await app.jobs.list(limit=_PAGE_SIZE + 1, after=after, newest_first=True, **filters)
    stats = await _stats(app)
    values = {
        "filters": filters,
        "queue_names": sorted({queue.name for queue in stats} | {filters.get("queue", "")} - {""}),
        # The stats know nothing of kinds, keys and tags.
        "is_counted": filters.keys() <= {"state", "queue"},
    }
    counted = [queue for queue in stats if filters.get("queue", queue.name) == queue.name]
    return Page("jobs", "Jobs", values | _totals(counted) | _paged(found, after))


async def job(app: App, request: Request) -> Page:
    id = request.path_params["id"]
    values = {
        "job": await app.jobs.get(id),
        "steps": await app.jobs.steps(id),
        "dependencies": await app.jobs.dependencies(id, limit=_MOST_RELATED),
        "dependants": await app.jobs.dependants(id, limit=_MOST_RELATED),
        "most_related": _MOST_RELATED,
    }
    return Page("job", f"Job {id}", values)


async def confirm(app: App, request: Request) -> Page:
    action = params.action(request)
    query = filters = params.filters(request)
    if action == "replay":
        query = params.subscription(request)
        topic, subscription = query.values()
        await app.topics.dead_letters(topic, subscription, limit=1)  # raises for an unknown one
        filters = {"queue": delivery_queue(topic, subscription), "state": State.DISCARDED}
    values: dict[str, Any] = {
        "action": action,
        "query": query,
        "job": None,
        "counts": {},
        "packed": None,
    }
    if (id := params.number(request, "id")) is not None:
        values["job"] = await job_as_shown(app, id, filters.get("state"))
    else:
        values |= await _count(app, action, filters)
    return Page("confirm", f"{action.capitalize()} jobs", values)


async def _count(app: App, action: str, filters: dict[str, Any]) -> dict[str, Any]:
    taken: dict[str, Any] = filters | {"state": bulk.states_taken(action, filters)}
    _check_size(await app.jobs.count(**taken))  # before their ids fill this process's memory
    counted = await bulk.count(app, action, filters)
    _check_size(bulk.total(counted))
    return {
        "counts": {state: len(ids) for state, ids in counted.items()},
        "packed": await in_thread(lambda: confirmed.pack(counted)),
    }


def _check_size(jobs: int) -> None:
    if jobs > confirmed.MOST_JOBS:
        raise InvalidJob(
            f"{jobs:,} jobs match, and the dashboard changes at most {confirmed.MOST_JOBS:,} at "
            "once; narrow the filter, or use the command line"
        )


async def topics(app: App, request: Request) -> Page:
    stats = await app.queues.stats()
    subscriptions = [
        (subscription, stats.get(subscription.queue) or QueueStats(name=subscription.queue))
        for subscription in await app.topics.subscriptions()
    ]
    return Page("topics", "Topics", {"subscriptions": subscriptions})


async def dead_letters(app: App, request: Request) -> Page:
    names = params.subscription(request)
    after = params.number(request, "after")
    found = await app.topics.dead_letters(*names.values(), limit=_PAGE_SIZE + 1, after=after)
    return Page("dead_letters", "Dead letters", {"names": names} | _paged(found, after))


async def schedules(app: App, request: Request) -> Page:
    return Page("schedules", "Schedules", {"schedules": await app.schedules.list()})


async def workers(app: App, request: Request) -> Page:
    return Page("workers", "Workers", {"workers": await app.workers.list()})


async def _stats(app: App, only: str | None = None) -> list[QueueStats]:
    return [queue for queue in (await app.queues.stats()).values() if only in (None, queue.name)]


def _totals(stats: Sequence[QueueStats]) -> dict[str, Any]:
    return {
        "totals": {state: sum(getattr(queue, state) for queue in stats) for state in State},
        "estimated": any(queue.estimated for queue in stats),
    }


def _paged(found: list[JobRecord], after: int | None) -> dict[str, Any]:
    following = found[_PAGE_SIZE - 1].id if len(found) > _PAGE_SIZE else None
    return {"jobs": found[:_PAGE_SIZE], "after": after, "following": following}


VIEWS: dict[str, View] = {
    "/": overview,
    "/queues": queues,
    "/jobs": jobs,
    "/jobs/{id:int}": job,
    "/confirm": confirm,
    "/topics": topics,
    "/dead-letters": dead_letters,
    "/schedules": schedules,
    "/workers": workers,
}
