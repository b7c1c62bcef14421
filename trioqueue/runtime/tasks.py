"""Background loops that live as long as the app runs."""

from collections.abc import Awaitable, Callable

import attrs


@attrs.frozen
class BackgroundTask:
    """Shutdown waits for a task until the deadline, and cancels a daemon at once."""

    function: Callable[[], Awaitable[object]]
    daemon: bool = False
