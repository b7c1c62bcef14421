"""Background jobs, Pub/Sub and HTTP in one trio nursery tree, on PostgreSQL."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from trioqueue._exports import *  # noqa: F403
else:
    # Loaded on first use, so that the command line and the pytest plugin start quickly.
    def __getattr__(name: str) -> Any:
        if name.startswith("_") and name != "__all__":
            raise AttributeError(f"module 'trioqueue' has no attribute {name!r}")
        exports = importlib.import_module("trioqueue._exports")
        if name != "__all__" and name not in exports.__all__:
            raise AttributeError(f"module 'trioqueue' has no attribute {name!r}")
        value = globals()[name] = getattr(exports, name)
        return value

    def __dir__() -> list[str]:
        return list(__getattr__("__all__"))
