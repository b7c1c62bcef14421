"""In the worker: describes the app, so that a child can import it or else put it together."""

import io
import os
import pickle
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import TYPE_CHECKING, Any

import attrs

from trioqueue.app.declarations import HandlerSpec
from trioqueue.app.router import Router
from trioqueue.bridge.processes.logs import Levels, current_levels
from trioqueue.bridge.processes.main_module import MainModule
from trioqueue.engine.execute.processes.child import ChildProgram
from trioqueue.engine.execute.processes.runner import ProcessRunner
from trioqueue.model.codec import Codec
from trioqueue.model.errors import ConfigurationError
from trioqueue.model.job_args import Call
from trioqueue.model.kinds import KIND_ATTRIBUTE, Kind
from trioqueue.model.settings import Settings
from trioqueue.model.sites import current_site, guarded_lines
from trioqueue.plugins.base import Plugin
from trioqueue.plugins.stack import Stack
from trioqueue.plugins.validate import methods_of
from trioqueue.runtime.parts import name_of

if TYPE_CHECKING:
    from trioqueue.app import App

_ENTRY = "trioqueue.app.children.main:main"
# The plugin methods that a child calls for a job.
_POINTS = ("insert_many", "insert_begin", "insert_end", "around_handler")

_refusals: list[None] = []


@attrs.frozen(kw_only=True)
class Blueprint:
    """All that a child needs. What names the user's code stays pickled until that can be found."""

    argv: list[str]
    folder: str
    # Only if the app or a handler is to be found there.
    main: MainModule | None
    # Sets a framework up, after `main` and before any other of the user's modules.
    prepare: Callable[[], object] | None
    # The app, as `module:global`, or else a pickled function that makes one.
    app: str | bytes
    # Those that it includes and that have names, outermost first.
    routers: list[str]
    # By kind: the module whose import declares its handler, or a pickled function that does.
    handlers: dict[str, str | bytes]
    settings: Settings
    levels: Levels


def process_runner(app: App, specs: list[HandlerSpec]) -> ProcessRunner:
    """Raises `ConfigurationError` if a child could not find one of these handlers."""
    names = {router: name for router in app._with_included() if (name := _name_of(router))}
    packer = _Packer()
    handlers = {spec.kind.name: packer.handler(spec, list(names)) for spec in specs}
    own_name = names.get(app) or packer.app(app)
    routers = [name for router, name in names.items() if router is not app]
    named = [name for name in (own_name, *routers, *handlers.values()) if isinstance(name, str)]
    modules = {name.partition(":")[0] for name in named} | packer.modules
    _check_not_run_by_importing(modules)
    blueprint = partial(
        Blueprint,
        argv=list(sys.argv),
        folder=os.getcwd(),
        main=_main_module() if "__main__" in modules else None,
        app=own_name,
        routers=routers,
        handlers=handlers,
    )

    def greeting() -> Blueprint:
        # The address of an embedded server, which only the worker keeps running.
        settings = attrs.evolve(app.settings, database=app.conninfo, migrate=False)
        return blueprint(prepare=app._child_setup(), settings=settings, levels=current_levels())

    return ProcessRunner(app, ChildProgram(entry=_ENTRY, greeting=greeting))


def _name_of(router: Router) -> str | None:
    if (site := router._site) is not None and site.runs_on_import:
        for name, value in vars(sys.modules[site.module]).copy().items():
            if value is router:
                return f"{site.module}:{name}"
    return None


def _main_module() -> MainModule:
    main = MainModule.of_this_process()
    if main is None or guarded_lines(main.file) is None:
        raise ConfigurationError(
            'a child process cannot import what an interactive session or "python -c" defines; '
            'move each handler with runner="process", and its class of args, to a module'
        )
    return main


def _check_not_run_by_importing(modules: set[str]) -> None:
    site = current_site()
    if site is not None and (_refusals or (site.runs_on_import and site.module in modules)):
        raise ConfigurationError(
            f"each child process imports {site.file}, whose line {site.line} would run the app "
            'again; put the code that runs it under if __name__ == "__main__":'
        )


@contextmanager
def refusing_to_run() -> Iterator[None]:
    """For a child's imports. One that ran the app would start children without end."""
    _refusals.append(None)
    try:
        yield
    finally:
        _refusals.pop()


class _Packer:
    """Pickles what no import would make, and notes the modules that unpickling it imports."""

    def __init__(self) -> None:
        self.modules: set[str] = set()

    def handler(self, spec: HandlerSpec, named: list[Router]) -> str | bytes:
        assert spec.origin is not None
        site, function, kind = spec.origin.site, spec.origin.function, spec.kind
        is_on_a_named_router = any(("kind", kind.name) in router._taken for router in named)
        if site is not None and site.runs_on_import and is_on_a_named_router:
            return site.module
        plugins = [plugin for plugin in kind.plugins if _runs_in_child(plugin)]
        if issubclass(kind.cls, Call):
            function = function.__wrapped__  # type: ignore[attr-defined]
            declare = partial(_declare_function, kind.name, function, plugins, kind.aliases)
        elif vars(kind.cls).get(KIND_ATTRIBUTE) is kind:
            declare = partial(_declare_handler, kind.cls, function)
        else:
            declare = partial(
                _declare_subscriber, kind.name, kind.cls, function, spec.is_async, plugins
            )
        return self._pickled(
            declare,
            f'the handler of {kind.name} has runner="process", but a child could not import it',
            "define it, and its class of args, at the top level of a module",
        )

    def app(self, app: App) -> bytes:
        stack = Stack({p: m if p in _POINTS else () for p, m in app._plugins.items()})
        plugins = [plugin for plugin in app._listed_plugins if surrounds_handlers(plugin)]
        return self._pickled(
            partial(_make_app, app._blank(), stack, plugins),
            'the app has a handler with runner="process", but a child could not copy its plugins',
            "make the app a global of a module, which a child can import",
        )

    def _pickled(self, value: object, problem: str, remedy: str) -> bytes:
        packer, pickled = self, io.BytesIO()

        class Pickler(pickle.Pickler):
            """Sees each thing that is pickled."""

            def reducer_override(self, each: object) -> Any:
                packer.modules.add(str(getattr(each, "__module__", None)))
                return NotImplemented

        try:
            Pickler(pickled).dump(value)
        except Exception as error:
            raise ConfigurationError(f"{problem} ({error}); {remedy}") from None
        return pickled.getvalue()


def surrounds_handlers(plugin: Plugin) -> bool:
    return any(method.point == "around_handler" for method in methods_of(plugin))


def _runs_in_child(plugin: Plugin) -> bool:
    return any(method.point in _POINTS for method in methods_of(plugin))


# What a child calls, once it has unpickled them.


def _make_app(blank: Callable[[], App], stack: Stack, plugins: list[Plugin]) -> App:
    app = blank()
    app._plugins, app._listed_plugins = stack, tuple(plugins)
    return app


def _declare_handler(cls: type, function: Callable[[Any], Any], app: App) -> None:
    app.handler(cls, runner="process")(function)


def _declare_function(
    name: str,
    function: Callable[..., Any],
    plugins: list[Plugin],
    aliases: tuple[str, ...],
    app: App,
) -> None:
    app.function(name, runner="process", plugins=plugins, aliases=aliases)(function)


def _declare_subscriber(
    name: str,
    cls: type,
    deliver: Callable[[Any], Any],
    is_async: bool,
    plugins: list[Plugin],
    app: App,
) -> None:
    codec: Codec[Any] = Codec(cls, name_of(cls))
    kind = Kind(name=name, cls=cls, codec=codec, options={"queue": name}, plugins=tuple(plugins))
    app._declare([HandlerSpec(kind, deliver, is_async, "process")])
