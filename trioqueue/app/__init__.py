"""Declarations and the public methods, which delegate at once."""

from trioqueue.app.application import App
from trioqueue.app.router import Router

__all__ = ["App", "Router"]
