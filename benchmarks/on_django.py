"""What the backends of `django.tasks` share: one project, with one task for each sort of work.

Django is global, so only a child process sets it up.
"""

import importlib

from psycopg.conninfo import conninfo_to_dict


def set_up(url, backend, installed_app, **more):
    """Returns the module of tasks. Connections are kept, which spares each task a new one."""
    import django
    from django.conf import settings

    options = conninfo_to_dict(url)
    database = {"ENGINE": "django.db.backends.postgresql", "NAME": options.pop("dbname")}
    settings.configure(
        DATABASES={"default": database | {"OPTIONS": options, "CONN_MAX_AGE": None}},
        INSTALLED_APPS=["benchmarks.django_app", installed_app],
        TASKS={"default": {"BACKEND": backend}},
        **more,
    )
    django.setup()
    return importlib.import_module("benchmarks.django_app.tasks")


def migrate():
    from django.core.management import call_command

    call_command("migrate", run_syncdb=True, verbosity=0)
