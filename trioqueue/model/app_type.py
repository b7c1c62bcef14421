"""`App`, for the public annotations that name it: `job.app`, `message.app` and `lifespan(app)`.

This is the one import that points up the layers, and only type checkers follow it.
"""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from trioqueue.app.application import App
else:
    App = Any

__all__ = ["App"]
