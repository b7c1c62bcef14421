"""Finds the methods that a plugin overrides, and its mistakes, when the app is built."""

import difflib
import inspect
from collections.abc import Callable, Mapping
from typing import Any

import attrs

from trioqueue.model.checks import suggest
from trioqueue.model.errors import PluginError
from trioqueue.model.signatures import signature_of
from trioqueue.plugins.base import FunctionPlugin, Plugin, PluginFunctions

POINTS = tuple(PluginFunctions.__annotations__)
MIDDLEWARE = frozenset({"insert_many", "work", "around_handler", "lifespan"})
_PLAIN = frozenset({"on_event", "on_metric"})

# Likely guesses that are too far from the right name for the typo check to find.
_OTHER_NAMES = {
    "before_insert": "insert_begin",
    "after_insert": "insert_end",
    "before_work": "work_begin",
    "after_work": "work_end",
    "work_start": "work_begin",
    "work_finish": "work_end",
    "work_ended": "work_end",
    "insert_start": "insert_begin",
    "insert_finish": "insert_end",
    "insert_ended": "insert_end",
}


@attrs.frozen
class Method:
    """One overridden extension point of one plugin."""

    point: str
    # Such as "Timing.work", for messages.
    name: str
    function: Callable[..., Any]


def methods_of(plugin: object) -> list[Method]:
    if isinstance(plugin, type) and issubclass(plugin, Plugin):
        raise PluginError(f"{plugin.__name__} is a class; pass an instance: {plugin.__name__}()")
    if not isinstance(plugin, Plugin):
        raise PluginError(
            f"{getattr(plugin, '__name__', type(plugin).__name__)} is not a plugin; subclass "
            "trioqueue.Plugin, or wrap functions as in trioqueue.plugin(work_begin=...)"
        )
    _check_spelling(plugin)
    _check_routes(plugin)
    methods = [_method(plugin, point) for point in POINTS if _overrides(plugin, point)]
    for method in methods:
        _check_form(method)
        _check_signature(method)
    return methods


def _overrides(plugin: Plugin, point: str) -> bool:
    return inspect.getattr_static(plugin, point) is not vars(Plugin)[point]


def _method(plugin: Plugin, point: str) -> Method:
    function = getattr(plugin, point)
    if isinstance(plugin, FunctionPlugin):
        return Method(point, f"plugin({point}={getattr(function, '__name__', '...')})", function)
    return Method(point, f"{type(plugin).__name__}.{point}", function)


def _check_spelling(plugin: Plugin) -> None:
    if isinstance(plugin, FunctionPlugin):
        for name in vars(plugin).keys() - set(POINTS):
            raise PluginError(f"plugin({name}=...) is no extension point: {suggest(name, POINTS)}")
        return
    for name, _ in inspect.getmembers(type(plugin), inspect.isfunction):
        if name not in POINTS and not name.startswith("_"):
            meant = _likely_meant(name)
            if meant and not _overrides(plugin, meant) and not _calls_itself(plugin, name):
                raise PluginError(
                    f"{type(plugin).__name__}.{name} would never be called: did you mean "
                    f"{meant}? If it is a helper, name it _{name}"
                )


def _calls_itself(plugin: Plugin, name: str) -> bool:
    """Whether another of the plugin's methods uses `name`, which makes it a helper."""
    return any(
        name in getattr(getattr(inspect.unwrap(function), "__code__", None), "co_names", ())
        for other, function in inspect.getmembers(type(plugin), inspect.isfunction)
        if other != name
    )


def _likely_meant(name: str) -> str | None:
    """The extension point that `name` is a typo of. Strict, so that helpers are not mistaken."""
    if name in _OTHER_NAMES:
        return _OTHER_NAMES[name]
    if name.removeprefix("on_") in POINTS and "_" in name.removeprefix("on_"):
        return name.removeprefix("on_")
    letters = name.lower().replace("_", "")
    for point in POINTS:
        target = point.replace("_", "")
        if sorted(name.split("_")) == sorted(point.split("_")) or sorted(letters) == sorted(target):
            return point
        matcher = difflib.SequenceMatcher(None, letters, target)
        typos = max(len(letters), len(target)) - sum(m.size for m in matcher.get_matching_blocks())
        # A new letter turns a short name into another word: works, fork, flash.
        if typos <= 1 and (len(target) > 5 or set(letters) <= set(target)):
            return point
    return None


def _check_routes(plugin: Plugin) -> None:
    routes = plugin.routes
    if not isinstance(routes, Mapping) or not all(
        isinstance(path, str) and path.startswith("/") and callable(app)
        for path, app in routes.items()
    ):
        raise PluginError(
            f'{type(plugin).__name__}.routes must map paths to ASGI apps, as in {{"/stats": app}}'
        )


def _check_form(method: Method) -> None:
    function, name = method.function, method.name
    if not callable(function):
        raise PluginError(f"{name} must be a function, not a {type(function).__name__}")
    is_async = inspect.iscoroutinefunction(function)
    inner = inspect.unwrap(getattr(function, "__func__", function))
    yields = inspect.isasyncgenfunction(inner) or inspect.isgeneratorfunction(inner)
    if method.point not in MIDDLEWARE:
        if yields:
            raise PluginError(f"{name} is a hook and must not yield; to wrap, use middleware")
        if is_async and method.point in _PLAIN:
            raise PluginError(f"{name} runs on the hot path and must be a plain def, not async def")
    elif method.point == "around_handler":
        if inspect.isgeneratorfunction(function):
            raise PluginError(f"{name} must have @contextlib.contextmanager above it")
        if is_async or inspect.iscoroutinefunction(inner) or inspect.isasyncgenfunction(inner):
            raise PluginError(
                f"{name} runs in threads too, so it cannot be async: make it a plain def that "
                "yields once, under @contextlib.contextmanager"
            )
    elif inspect.isasyncgenfunction(function):
        raise PluginError(f"{name} is middleware: add @contextlib.asynccontextmanager above it")
    elif is_async or inspect.iscoroutinefunction(inner) or inspect.isgeneratorfunction(inner):
        raise PluginError(
            f"{name} is middleware: make it an async def that yields once, under "
            "@contextlib.asynccontextmanager"
        )


def _check_signature(method: Method) -> None:
    _, *wanted = inspect.signature(vars(Plugin)[method.point]).parameters
    expected = f"{method.name} must take ({', '.join(wanted)}), after self if it is a method"
    try:
        signature = signature_of(method.function)
    except ValueError:
        if inspect.ismethod(method.function):
            raise PluginError(f"{expected}, but does not take self") from None
        return  # a built-in that publishes none
    taken = list(signature.parameters)
    try:
        signature.bind(*wanted)
    except TypeError:
        fits = False
    else:
        fits = taken == wanted or sorted(taken) != sorted(wanted)
    if not fits:
        raise PluginError(f"{expected}, but takes ({', '.join(taken)})")
