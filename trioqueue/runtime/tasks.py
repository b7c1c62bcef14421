"""Background loops that live as long as the app runs."""

from collections.abc import Awaitable, Callable

import attrs


@attrs.frozen
class BackgroundTask:
    """A loop from `app.task`. Shutdown waits for it until the deadline, or cancels a daemon."""

    function: Callable[[], Awaitable[object]]
    daemon: bool = False
