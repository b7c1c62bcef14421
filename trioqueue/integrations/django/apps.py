"""Loads the project's jobs, and has `manage.py migrate` set up their schema."""

import django
from django.apps import AppConfig
from django.core import checks
from django.db.models.signals import pre_migrate

from trioqueue.bridge.loops import run_without_loop
from trioqueue.integrations.django.checks import check_app
from trioqueue.integrations.django.discovery import discover, project_app
from trioqueue.integrations.django.guard import refuse_orm_on_trio
from trioqueue.integrations.django.under_test import note_real_names


class TrioqueueConfig(AppConfig):
    """The entry in `INSTALLED_APPS`."""

    name = "trioqueue.integrations.django"
    label = "trioqueue"

    def ready(self) -> None:
        note_real_names()
        refuse_orm_on_trio()  # before a test case saves the methods that it will put back
        pre_migrate.connect(_migrate, sender=self)  # so that a data migration can insert jobs
        checks.register(check_app)
        discover()
        if django.VERSION >= (6, 0):
            from django.tasks import task_backends

            task_backends.all()  # ours declares its kinds as it is made, which a worker needs


def _migrate(using: str, **_: object) -> None:
    app = project_app()
    if using == app.using and app.settings.migrate:
        run_without_loop(app.migrate())
