"""A child process from start to end: it builds the app, serves jobs, and closes what it opened."""

import importlib
import io
import os
import pickle
import pkgutil
import sys
from collections.abc import Iterator
from contextlib import AsyncExitStack, ExitStack, contextmanager

import trio

from trioqueue.app import App
from trioqueue.app.children.blueprint import Blueprint, refusing_to_run, surrounds_handlers
from trioqueue.app.planning import all_plugins
from trioqueue.bridge.loops import Flag, run_without_loop
from trioqueue.bridge.processes.channel import ChildEnd
from trioqueue.bridge.processes.errors import pack_error
from trioqueue.bridge.processes.logs import forward_logs
from trioqueue.bridge.trio_thread import TrioThread
from trioqueue.engine.execute.processes import messages
from trioqueue.engine.execute.processes.serving import ChildContext, JobServer, RemoteClock
from trioqueue.model.errors import ConfigurationError
from trioqueue.model.service import begin_work, job_clock
from trioqueue.model.tracebacks import log_error
from trioqueue.plugins.stack import call_hook
from trioqueue.plugins.validate import methods_of
from trioqueue.runtime.on_demand import opening_on_demand


def main(descriptor: int, control: int) -> None:
    channel = ChildEnd(descriptor)
    blueprint: Blueprint | None = channel.receive()
    if blueprint is None:
        return
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(line_buffering=True)  # or a kill would lose what it had printed
    with ExitStack() as stack:
        try:
            with refusing_to_run():
                app = _build(blueprint)
            os.register_at_fork(after_in_child=forward_logs(blueprint.levels, channel.send))
            server = _open(app, channel, control, stack)
        except BaseException as error:  # its script may have called `sys.exit`
            channel.send(messages.NotReady(pack_error(error)))
            return
        channel.send(messages.Ready(os.getpid()))
        server.serve()
        if channel.is_inherited:  # a fork that returned from the handler owns none of this
            os._exit(0)


def _build(blueprint: Blueprint) -> App:
    sys.argv = blueprint.argv
    os.chdir(blueprint.folder)
    prepare = blueprint.prepare or (lambda: None)
    if blueprint.main is not None:
        blueprint.main.load()
    prepare()
    named = blueprint.app
    app: App = pkgutil.resolve_name(named) if isinstance(named, str) else pickle.loads(named)()
    for module in blueprint.handlers.values():
        if isinstance(module, str):
            importlib.import_module(module)
    for router in list(map(pkgutil.resolve_name, blueprint.routers)):
        if app not in router._apps():
            app.include(router)
    for kind, source in blueprint.handlers.items():
        if ("kind", kind) in app._taken:
            continue
        if isinstance(source, str):
            raise ConfigurationError(
                f"importing {source} declared the handler of {kind} in the worker, but not in its "
                "child; declare it whenever that module is imported"
            )
        pickle.loads(source)(app)
    app._replace_client(app._new_client(blueprint.settings))
    return app


def _open(app: App, channel: ChildEnd, control: int, stack: ExitStack) -> JobServer:
    begin_work(app)
    client, progress = app._client, app.shutdown._progress
    stack.enter_context(progress.begun.calling(lambda: channel.send(messages.BeginShutdown())))
    stack.enter_context(_plugins_open(app))
    stack.enter_context(client.database.attached())
    stack.enter_context(opening_on_demand(_setting_up))
    context = ChildContext(app, client.registry, client.database, channel)
    return JobServer(context, channel, control, progress.stopping)


@contextmanager
def _setting_up(what: str) -> Iterator[None]:
    with ExitStack() as stack:
        if isinstance(clock := job_clock.get(), RemoteClock):
            stack.enter_context(clock.setting_up(what))
        yield


@contextmanager
def _plugins_open(app: App) -> Iterator[None]:
    """Plugins with an `around_handler` work here, so they get their lifespan and flush here."""
    methods = [m for p in all_plugins(app) if surrounds_handlers(p) for m in methods_of(p)]
    if not any(method.point in ("lifespan", "flush") for method in methods):
        yield
        return
    must_close = Flag()

    async def hold(task_status: trio.TaskStatus[None]) -> None:
        async with AsyncExitStack() as lifespans:
            for method in methods:
                if method.point == "lifespan":
                    await lifespans.enter_async_context(method.function(app))
            task_status.started()
            await must_close.wait()
            for method in methods:
                if method.point == "flush":
                    try:
                        await call_hook(method)
                    except Exception as error:
                        log_error(error, "%s failed", method.name)

    thread = TrioThread(hold, "trioqueue plugins")
    run_without_loop(thread.reported.wait())
    if not thread.has_started and thread.error is not None:
        raise thread.error
    try:
        yield
    finally:
        must_close.set()
        run_without_loop(thread.ended.wait())
        if thread.error is not None:
            log_error(thread.error, "a plugin's lifespan failed in a child process")
