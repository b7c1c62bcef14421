"""trioqueue in a Django project. Add this package to `INSTALLED_APPS`, and set `TRIOQUEUE_APP`."""

from typing import TYPE_CHECKING, Any

from trioqueue.model.errors import needs_extra

with needs_extra("django"):
    import django

    from trioqueue.integrations.django.application import DjangoApp

__all__ = ["DjangoApp", "TaskBackend"]

if TYPE_CHECKING:
    from trioqueue.integrations.django.tasks.backend import TaskBackend
else:
    # Loaded on first use, since Django 5.2 has no `django.tasks`.
    def __getattr__(name: str) -> Any:
        if name != "TaskBackend":
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        if django.VERSION < (6, 0):
            raise ImportError(
                f"TaskBackend needs django.tasks, which came with Django 6, and this is "
                f"{django.get_version()}; upgrade Django, or use @app.function"
            )
        from trioqueue.integrations.django.tasks.backend import TaskBackend

        return TaskBackend
