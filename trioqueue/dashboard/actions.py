"""The changes. Each redirects to the page that shows its effect."""

from starlette.requests import Request

from trioqueue import App, InvalidJob
from trioqueue.dashboard import params
from trioqueue.dashboard.rendering import Redirect, View


async def change_jobs(app: App, request: Request) -> Redirect:
    action = params.action(request)
    if (id := params.number(request, "id")) is not None:
        await getattr(app.jobs, action)(id)
        return (
            Redirect("/jobs", {"done": action, "n": 1})
            if action == "delete"
            else Redirect(f"/jobs/{id}")
        )
    # The confirmation page sets it, so that no job is changed that was not there to be counted.
    if (up_to := params.number(request, "up_to")) is None:
        raise InvalidJob("the address lacks id= or up_to=")
    filters = params.filters(request)
    count = await getattr(app.jobs, f"{action}_many")(up_to=up_to, **filters)
    return Redirect("/jobs", filters | {"done": action, "n": count})


async def pause(app: App, request: Request) -> Redirect:
    await app.queues.pause(params.required(request, "queue"))
    return Redirect("/queues")


async def resume(app: App, request: Request) -> Redirect:
    await app.queues.resume(params.required(request, "queue"))
    return Redirect("/queues")


async def replay(app: App, request: Request) -> Redirect:
    topic, subscription = (params.required(request, name) for name in ("topic", "subscription"))
    id = params.number(request, "id")
    count = await app.topics.replay(topic, subscription, None if id is None else [id])
    query = {"topic": topic, "subscription": subscription, "done": "replay", "n": count}
    return Redirect("/dead-letters", query)


VIEWS: dict[str, View] = {
    "/jobs/change": change_jobs,
    "/queues/pause": pause,
    "/queues/resume": resume,
    "/dead-letters/replay": replay,
}
