"""trioqueue in a Django project. Add this package to `INSTALLED_APPS`, and set `TRIOQUEUE_APP`."""

from trioqueue.model.errors import needs_extra

with needs_extra("django"):
    from trioqueue.integrations.django.application import DjangoApp

__all__ = ["DjangoApp"]
