"""From an app's declarations to what one run starts and stops."""

from collections.abc import Awaitable, Callable, Iterable, Sequence
from functools import partial
from typing import TYPE_CHECKING

import attrs

from trioqueue.app.declarations import HandlerSpec, TopicName
from trioqueue.app.summary import summary
from trioqueue.engine.config import WorkerConfig
from trioqueue.model.checks import check_known
from trioqueue.model.errors import ConfigurationError
from trioqueue.model.queues import Queue
from trioqueue.model.schedules import PeriodicJob
from trioqueue.model.service import Service
from trioqueue.plugins.base import Plugin
from trioqueue.plugins.stack import call_hook, merge
from trioqueue.plugins.validate import Method
from trioqueue.runtime.plan import Named, Plan
from trioqueue.runtime.resources import Resource
from trioqueue.runtime.tasks import BackgroundTask
from trioqueue.store.schema import MigrationPolicy

if TYPE_CHECKING:
    from trioqueue.app import App

Routes = dict[str, Callable[..., Awaitable[None]]]

_NEED_A_DATABASE: tuple[type, ...] = (HandlerSpec, TopicName, PeriodicJob)


def make_plan(app: App) -> Plan:
    client, settings = app._client, app.settings
    config = worker_config(app)
    if in_children := [spec for spec in app._declared(HandlerSpec) if spec.runner == "process"]:
        from trioqueue.app.children.blueprint import process_runner

        config = attrs.evolve(config, processes=process_runner(app, in_children))
    uses_database = bool(
        settings.database or app._queues or any(map(app._declared, _NEED_A_DATABASE))
    )
    policy = MigrationPolicy.UPGRADE if settings.migrate else MigrationPolicy.CHECK

    def stall() -> str | None:
        return None if app._worker is None else app._worker.stall

    def services(is_ready: Callable[[], bool]) -> Sequence[Service]:
        made: list[Service] = []
        if app.serves_http:
            from trioqueue.runtime.http import HttpServer

            app._server = HttpServer(app._http, settings, is_ready, plugin_routes(app), stall)
            # It starts first, so that a port in use fails the start before any job is claimed.
            made.append(app._server)
        if uses_database:
            app._worker = client.make_worker(config, app._asyncio_loop, app.shutdown._host)
            made.append(app._worker)
            app._on_worker()
        return made

    return Plan(
        app=app,
        settings=settings,
        lifespans=[Named(m.name, partial(m.function, app)) for m in _once_a_run(app, "lifespan")],
        flushes=[Named(m.name, partial(call_hook, m)) for m in _once_a_run(app, "flush")],
        database=partial(client.database.opened, policy) if uses_database else None,
        resources=app._declared(Resource),
        tasks=app._declared(BackgroundTask),
        services=services,
        asyncio_loop=app._asyncio_loop,
        summary=lambda: summary(app, config) if uses_database else (),
    )


def worker_config(app: App) -> WorkerConfig:
    specs = app._declared(HandlerSpec)
    of_jobs = [spec.kind for spec in specs if spec.subscription is None]
    kinds = sorted(name for kind in of_jobs for name in (kind.name, *kind.aliases))
    subscriptions = {spec.kind: spec.subscription for spec in specs if spec.subscription}
    others = sorted(queue for spec in specs for queue in spec.other_queues)
    queues = dict.fromkeys([*(kind.queue for kind in of_jobs), *others], Queue()) | app._queues
    worked = {name: (queue, kinds) for name, queue in queues.items()}
    worked |= {kind.name: (queue, [kind.name]) for kind, queue in subscriptions.items()}
    chosen = _chosen(worked, app.settings.only)
    handles = {name: kinds for name, (_, kinds) in worked.items() if name in chosen and kinds}
    return WorkerConfig(
        concurrency={name: worked[name][0].concurrency for name in handles},
        handles=handles,
        declared=app._queues | {kind.name: queue for kind, queue in subscriptions.items()},
        subscriptions={kind.name: kind.options["max_attempts"] for kind in subscriptions},
        schedules=app._declared(PeriodicJob),
    )


def _chosen(queues: Iterable[str], only: frozenset[str] | None) -> set[str]:
    """The queues that `only` selects. `welcome` and `signups` both select `welcome@signups`."""
    names = {queue: {queue, *queue.split("@")} for queue in queues}
    if only is None:
        return set(names)
    known = set().union(*names.values())
    check_known(sorted(only), known, "queue or subscription, in only:", ConfigurationError)
    return {queue for queue in names if names[queue] & only}


def plugin_routes(app: App) -> Routes:
    routes: Routes = {}
    for plugin in all_plugins(app):
        for path, route in plugin.routes.items():
            if routes.setdefault(path, route) != route:
                raise ConfigurationError(f"two plugins serve {path}; move one")
    return routes


def all_plugins(app: App) -> Iterable[Plugin]:
    of_kinds = (plugin for spec in app._declared(HandlerSpec) for plugin in spec.kind.plugins)
    return {id(plugin): plugin for plugin in (*app._listed_plugins, *of_kinds)}.values()


def _once_a_run(app: App, point: str) -> list[Method]:
    """The methods for `point` of the app's plugins, then of its kinds', each only once."""
    registry = app._client.registry
    stacks = [registry.plugins, *(handler.plugins for handler in registry.handlers.values())]
    return merge(stack[point] for stack in stacks)
