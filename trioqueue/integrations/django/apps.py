"""Finds the project's app, and has `manage.py migrate` set up its schema."""

from django.apps import AppConfig
from django.conf import settings
from django.core.exceptions import ImproperlyConfigured
from django.db.models.signals import post_migrate
from django.utils.module_loading import import_string

from trioqueue.bridge.loops import run_without_loop
from trioqueue.integrations.django.application import DjangoApp
from trioqueue.integrations.django.guard import refuse_orm_on_trio
from trioqueue.integrations.django.under_test import note_real_names


class TrioqueueConfig(AppConfig):
    """The entry in `INSTALLED_APPS`."""

    name = "trioqueue.integrations.django"
    label = "trioqueue"

    def ready(self) -> None:
        note_real_names()
        refuse_orm_on_trio()  # before a test case saves the methods that it will put back
        post_migrate.connect(_migrate, sender=self)


def project_app() -> DjangoApp:
    target = getattr(settings, "TRIOQUEUE_APP", None)
    app = import_string(target.replace(":", ".")) if isinstance(target, str) else None
    if not isinstance(app, DjangoApp):
        raise ImproperlyConfigured(
            f'TRIOQUEUE_APP must name a DjangoApp, as "shop.jobs:app" does; it is {target!r}'
        )
    return app


def _migrate(using: str, **_: object) -> None:
    app = project_app()
    if using == app.using and app.settings.migrate:
        run_without_loop(app.migrate())
