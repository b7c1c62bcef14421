"""Which app the calling code works for. A router's topics and resources may belong to several."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from trioqueue.model.errors import UsageError

# Innermost first. Each block has a list that holds its app, and empties it to leave: a fixture may
# leave in another context than it entered, or out of order, where a token could not be reset.
_blocks: ContextVar[tuple[list[object], ...]] = ContextVar("trioqueue.apps", default=())


def current_apps() -> list[object]:
    """The apps whose blocks the caller is in, innermost first."""
    return [app for block in _blocks.get() for app in block]


@contextmanager
def using_app(app: object) -> Iterator[None]:
    """Make `app` the innermost, for the length of a block."""
    block = [app]
    _blocks.set((block, *filter(None, _blocks.get())))
    try:
        yield
    finally:
        block.clear()


def dedicate_to(app: object) -> None:
    """Give this context to `app` for good, so that work which outlives a run finds no other."""
    _blocks.set(([app],))


def no_telling(what: str, count: int) -> UsageError:
    return UsageError(
        f"{what} is in use by {count} apps, and this code runs in none of them; use it in a "
        "handler or inside the `async with app.running()` or `app.connect()` of the app that you "
        "mean, and start a thread from there with contextvars.copy_context().run"
    )
