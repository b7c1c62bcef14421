"""The changes. Each acts only on what was shown, and redirects to the page with its effect."""

from starlette.requests import Request

from trioqueue import App, InvalidJob, State, bulk
from trioqueue.dashboard import confirmed, params
from trioqueue.dashboard.rendering import Redirect, View, notice_query
from trioqueue.dashboard.shown import Outdated, job_as_shown


async def change_jobs(app: App, request: Request) -> Redirect:
    if (action := params.action(request)) == "replay":
        raise InvalidJob("only a subscription's dead letters are replayed; retry other jobs")
    if (id := params.number(request, "id")) is None:
        filters = params.filters(request)
        report = await bulk.change(app, action, await confirmed.read(request))
        return Redirect("/jobs", filters | notice_query(action, report))
    await getattr(app.jobs, action)(id, state=params.required(request, "state"))
    if action == "delete":
        return Redirect("/jobs", notice_query(action, bulk.Report(changed=1)))
    return Redirect(f"/jobs/{id}")


async def pause(app: App, request: Request) -> Redirect:
    await app.queues.pause(await _queue_as_shown(app, request, paused=False))
    return Redirect("/queues")


async def resume(app: App, request: Request) -> Redirect:
    await app.queues.resume(await _queue_as_shown(app, request, paused=True))
    return Redirect("/queues")


async def replay(app: App, request: Request) -> Redirect:
    names = params.subscription(request)
    if (id := params.number(request, "id")) is None:
        counted = await confirmed.read(request)
    else:
        counted = {State.DISCARDED: [(await job_as_shown(app, id, State.DISCARDED)).id]}
    report = await bulk.replay(app, names["topic"], names["subscription"], counted)
    return Redirect("/dead-letters", names | notice_query("replay", report))


async def _queue_as_shown(app: App, request: Request, *, paused: bool) -> str:
    name = params.required(request, "queue")
    queue = (await app.queues.stats()).get(name)
    if (queue is not None and queue.paused) != paused:
        now = "resumed" if paused else "paused"
        raise Outdated(f"queue {name} has been {now} already, so it was left alone")
    return name


VIEWS: dict[str, View] = {
    "/jobs/change": change_jobs,
    "/queues/pause": pause,
    "/queues/resume": resume,
    "/dead-letters/replay": replay,
}
