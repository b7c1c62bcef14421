"""What type checkers accept as the args of a job.

They cannot see the mark that `@trioqueue.job` leaves, so they accept an instance of any class that
could have it. Whether it does is checked at the insert.
"""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, ClassVar, Protocol, SupportsIndex

import msgspec


class Call[Result = Any]:
    """What `function.args(...)` gives: the arguments of one call, as attributes."""

    if TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any: ...


class _Instance(Protocol):
    """Rules out a class itself, on which this method would need one more argument."""

    def __reduce_ex__(self, protocol: SupportsIndex, /) -> Any: ...


class _AttrsInstance(_Instance, Protocol):
    """An instance of an attrs class, to mypy. To pyright, those are dataclasses."""

    __attrs_attrs__: ClassVar[Any]


class _DataclassInstance(_Instance, Protocol):
    """An instance of a dataclass."""

    __dataclass_fields__: ClassVar[dict[str, Any]]


class _PydanticModel(_Instance, Protocol):
    """An instance of a pydantic model, described without importing pydantic."""

    model_config: ClassVar[Any]

    def model_dump(self) -> object: ...


#: An instance of an attrs class, a dataclass, a pydantic model, a Struct or an `untyped` class,
#: or what `function.args(...)` gives.
type JobArgs[Result = Any] = (
    Call[Result]
    | _AttrsInstance
    | _DataclassInstance
    | _PydanticModel
    | msgspec.Struct
    | dict[str, Any]
)


class _Function[Args](Protocol):
    """An `@app.function`."""

    @property
    def args(self) -> Callable[..., Args]: ...


#: A kind's class, or an `@app.function`.
type JobKind[Args] = type[Args] | _Function[Args]
