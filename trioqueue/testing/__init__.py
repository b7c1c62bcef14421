"""Helpers for a service's own tests. `testing.sync` has them blocking; `testing.strategies` has
Hypothesis strategies.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from trioqueue.testing import strategies, sync
    from trioqueue.testing.attempts import Outcome, deliver, perform
    from trioqueue.testing.databases import database_url
    from trioqueue.testing.draining import drain, tick
    from trioqueue.testing.dry_run import make_job
    from trioqueue.testing.isolation import isolated, override, running
    from trioqueue.testing.produced import inserted, published

__all__ = [
    "Outcome",
    "database_url",
    "deliver",
    "drain",
    "inserted",
    "isolated",
    "make_job",
    "override",
    "perform",
    "published",
    "running",
    "strategies",
    "sync",
    "tick",
]

if not TYPE_CHECKING:
    _MODULES = ("attempts", "databases", "draining", "isolation", "produced", "dry_run")

    # Loaded on first use: pytest imports this package in every run, for the plugin in it.
    def __getattr__(name: str) -> Any:
        if name in ("strategies", "sync"):
            return importlib.import_module(f"{__name__}.{name}")
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        modules = (importlib.import_module(f"{__name__}.{module}") for module in _MODULES)
        return next(getattr(module, name) for module in modules if hasattr(module, name))
