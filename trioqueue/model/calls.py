"""A function's signature as a class of args, and the way back from those args to a call."""

import inspect
from collections.abc import Callable
from inspect import Parameter
from typing import Any, Optional

import attrs

from trioqueue.model.errors import ConfigurationError
from trioqueue.model.job import Job
from trioqueue.model.job_args import Call
from trioqueue.model.signatures import signature_of

_BY_NAME = (Parameter.POSITIONAL_OR_KEYWORD, Parameter.KEYWORD_ONLY)


class Parameters:
    """Those of one function. `cls` has a field for each, `*args` and `**kwargs` included."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function
        self._signature = signature_of(function)
        parameters = self._signature.parameters.values()
        for parameter in parameters:
            _check(function, parameter)
        self._are_all_named = all(parameter.kind in _BY_NAME for parameter in parameters)
        namespace = {
            # Where annotations that are strings will be looked up.
            "__module__": inspect.unwrap(function).__module__,
            "__qualname__": f"{function.__qualname__}.args",
            "__annotations__": {each.name: _annotation(each) for each in parameters},
        }
        fields = {parameter.name: _field(parameter) for parameter in parameters}
        # No slots: in those strings, a slot would hide a built-in of its name, such as `list`.
        self.cls: type[Call[Any]] = attrs.frozen(these=fields, slots=False)(
            type(function.__name__, (Call,), namespace)
        )
        #: Takes what the function takes, and gives an instance of `cls`.
        self.bind: Callable[..., Call[Any]] = self.cls if self._are_all_named else self._bind

    def _bind(self, /, *args: object, **kwargs: object) -> Call[Any]:
        return self.cls(**self._signature.bind(*args, **kwargs).arguments)

    def caller(self) -> Callable[[Job[Any]], Any]:
        """A handler that calls the function with its job's args."""
        function = self._function if self._are_all_named else self._call_spread

        def call(job: Job[Any]) -> Any:
            return function(**job.args.__dict__)

        async def call_async(job: Job[Any]) -> Any:
            return await function(**job.args.__dict__)

        return call_async if inspect.iscoroutinefunction(self._function) else call

    def _call_spread(self, /, **fields: object) -> Any:
        bound = self._signature.bind_partial()
        bound.arguments.update(fields)
        return self._function(*bound.args, **bound.kwargs)


def _check(function: Callable[..., Any], parameter: Parameter) -> None:
    name, annotation, called = parameter.name, parameter.annotation, function.__name__
    if name in ("self", "cls"):
        raise ConfigurationError(
            f"{called} takes {name}, which cannot be stored; make it a plain function, which "
            "finds its job with trioqueue.current_job()"
        )
    if isinstance(annotation, str):
        written = annotation.partition("[")[0]
        names = getattr(inspect.unwrap(function), "__globals__", {})
        annotation = Job if written == "trioqueue.Job" else names.get(written)
    if getattr(annotation, "__origin__", annotation) is Job:
        raise ConfigurationError(
            f"{called} takes a Job; drop {name} and call trioqueue.current_job(), or declare a "
            "class of args and use @app.handler"
        )
    if name.startswith("_"):
        raise ConfigurationError(
            f"{called} takes {name}, but a name that begins with _ is not stored; rename it"
        )


def _annotation(parameter: Parameter) -> Any:
    annotation: Any = Any if parameter.annotation is Parameter.empty else parameter.annotation
    if parameter.kind is Parameter.VAR_POSITIONAL:
        return tuple[annotation, ...]
    if parameter.kind is Parameter.VAR_KEYWORD:
        return dict[str, annotation]
    # Much code says `limit: int = None`. Unlike `|`, `Optional` takes a string.
    is_optional = parameter.default is None and annotation is not Any
    return Optional[annotation] if is_optional else annotation  # noqa: UP045


def _field(parameter: Parameter) -> Any:
    if parameter.kind is Parameter.VAR_POSITIONAL:
        return attrs.field(default=())
    if parameter.kind is Parameter.VAR_KEYWORD:
        return attrs.field(factory=dict, kw_only=True)
    default = attrs.NOTHING if parameter.default is Parameter.empty else parameter.default
    return attrs.field(default=default, kw_only=parameter.kind is Parameter.KEYWORD_ONLY)
