"""`@app.function`: a function that is both a kind of job and its handler."""

import functools
from collections.abc import Callable, Coroutine
from typing import TYPE_CHECKING, Any, Protocol, Unpack, overload

from trioqueue.app.declarations import refuse_a_generator
from trioqueue.model import celery
from trioqueue.model.errors import ConfigurationError
from trioqueue.model.job_args import Call
from trioqueue.model.kinds import KIND_ATTRIBUTE, Kind
from trioqueue.model.omitted import OMITTED
from trioqueue.model.options import Inserted, InsertOptions
from trioqueue.model.signatures import signature_of
from trioqueue.runtime.parts import name_of

if TYPE_CHECKING:
    from trioqueue.app import App, Router

# With the last three, `inspect` knows an `async def` for one, so that frameworks await its calls.
_COPIED = *functools.WRAPPER_ASSIGNMENTS, "__code__", "__defaults__", "__kwdefaults__"
_OPTIONS = {"conn", *InsertOptions.__annotations__, *celery.OPTIONS}


class Insertable[**P, T]:
    """Inserts the jobs of one `@app.function`, with the options that `options()` has set."""

    def __init__(
        self, router: Router, kind: Kind, args: Callable[P, Call[T]], options: dict[str, Any]
    ) -> None:
        self._router = router
        self._kind = kind
        self._bind = args
        self._options = options

    @property
    def app(self) -> App:
        """The app that includes it, chosen as `Topic.app` is if several do."""
        return self._router._app_of("function", self._kind.name)

    @functools.cached_property  # one object, so that a test can patch its `insert`
    def sync(self) -> SyncInsertable[P, T]:
        """`insert`, blocking."""
        return SyncInsertable(self)

    def options(
        self, *, conn: object = OMITTED, **options: Unpack[InsertOptions]
    ) -> Insertable[P, T]:
        """For inserts with the options of `app.insert`: `f.options(delay=60).insert(7)`."""
        given = {**self._options, **options, **({} if conn is OMITTED else {"conn": conn})}
        return Insertable(self._router, self._kind, self._bind, given)

    async def insert(self, /, *args: P.args, **kwargs: P.kwargs) -> Inserted[T]:
        """Insert a job that calls the function with these arguments.

        Raises `TypeError` if it takes no such arguments, and `InvalidJob` if they cannot be stored.
        """
        return await self.app.insert(self._call(args, kwargs), **self._options)

    if not TYPE_CHECKING:

        def __getattr__(self, name: str) -> object:
            return _missing(self, name, self)

    def _call(self, args: Any, kwargs: Any) -> Call[T]:
        try:
            return self._bind(*args, **kwargs)
        except TypeError as error:
            name, problem = self._kind.cls.__name__, str(error)
            try:
                signature_of(self._bind).bind(*args, **kwargs)
            except TypeError as plainer:  # the other speaks of an `__init__`, and counts its `self`
                problem = str(plainer)
            if any(f"'{option}'" in problem for option in kwargs.keys() & _OPTIONS):
                problem += f"; for the job's options, write {name}.options(...).insert(...)"
            raise TypeError(f"{name}.insert takes the arguments of {name}: {problem}") from None


class SyncInsertable[**P, T]:
    """`function.sync`: its `insert`, blocking."""

    def __init__(self, insertable: Insertable[P, T]) -> None:
        self._insertable = insertable

    def insert(self, /, *args: P.args, **kwargs: P.kwargs) -> Inserted[T]:
        """Insert a job that calls the function with these arguments, as `app.sync.insert` does."""
        of = self._insertable
        return of.app.sync.insert(of._call(args, kwargs), **of._options)

    def options(
        self, *, conn: object = OMITTED, **options: Unpack[InsertOptions]
    ) -> SyncInsertable[P, T]:
        """The same as `function.options(...).sync`."""
        return self._insertable.options(conn=conn, **options).sync

    if not TYPE_CHECKING:

        def __getattr__(self, name: str) -> object:
            return _missing(self, name, vars(self).get("_insertable", self))


def _missing(owner: object, name: str, insertable: object) -> object:
    # Through `vars`, since a copy is asked for attributes before it has any.
    kind = vars(insertable).get("_kind")
    return celery.missing(owner, name, celery.OF_A_TASK, kind.cls.__name__ if kind else "")


class Function[**P, R, T](Insertable[P, T]):
    """What `@app.function` makes. Calling it is still a plain call, and inserts nothing.

    A call returns `R`, and its job's result is a `T`. They differ for an `async def`.
    """

    __name__: str
    __qualname__: str

    def __init__(
        self, router: Router, kind: Kind, args: Callable[P, Call[T]], function: Callable[P, R]
    ) -> None:
        functools.update_wrapper(self, function, _COPIED)
        super().__init__(router, kind, args, {})
        self._function = function
        #: The name of its kind.
        self.name: str = kind.name
        #: Takes the function's arguments. What it gives fits wherever a kind's instance does.
        self.args: Callable[P, Call[T]] = args
        setattr(self, KIND_ATTRIBUTE, kind)

    def __call__(self, /, *args: P.args, **kwargs: P.kwargs) -> R:
        return self._function(*args, **kwargs)

    def __repr__(self) -> str:
        return f"<Function {self.name}>"

    def __reduce__(self) -> str:
        # Pickled and copied by name, as the function itself would be.
        return self.__qualname__


class FunctionDecorator(Protocol):
    """What `app.function(...)` gives."""

    @overload
    def __call__[**P, T](
        self, function: Callable[P, Coroutine[Any, Any, T]], /
    ) -> Function[P, Coroutine[Any, Any, T], T]: ...

    @overload
    def __call__[**P, T](self, function: Callable[P, T], /) -> Function[P, T, T]: ...


def check_function(function: object) -> None:
    name = name_of(function)
    if isinstance(function, type):
        raise ConfigurationError(f'{name} is a class; mark it with @trioqueue.job("name")')
    if not callable(function) or not hasattr(function, "__qualname__"):
        raise ConfigurationError(
            f"app.function needs a def or an async def, not a {type(function).__name__}"
        )
    refuse_a_generator(function)
