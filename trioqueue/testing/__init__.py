"""Helpers for a service's own tests. `testing.sync` has them blocking; `testing.strategies` has
Hypothesis strategies.
"""

# Lazy, since pytest imports this package in every run, for the plugin in it.
lazy from trioqueue.testing import strategies, sync
lazy from trioqueue.testing.attempts import Outcome, deliver, perform
lazy from trioqueue.testing.databases import database_url
lazy from trioqueue.testing.draining import drain, tick
lazy from trioqueue.testing.dry_run import make_job
lazy from trioqueue.testing.isolation import isolated, override, running
lazy from trioqueue.testing.produced import inserted, published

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
