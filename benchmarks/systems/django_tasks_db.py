"""django-tasks-db: its own worker, with no delay at its start and its connection kept open.

It takes part only in `django-tasks`, and so defines what `task_backend` does.
"""

from benchmarks import on_django
from benchmarks.no_loop import run  # noqa: F401

_TABLE = "django_tasks_database_dbtaskresult"
LAST_UNFINISHED = f"select max(enqueued_at) from {_TABLE} where status in ('READY', 'RUNNING')"
COUNT_WAITING = f"select count(*) from {_TABLE} where status = 'READY'"
COUNT_COMPLETED = f"select count(*) from {_TABLE} where status = 'SUCCESSFUL'"
SHARE = 0.1


def set_up(url):
    return on_django.set_up(url, "django_tasks_db.DatabaseBackend", "django_tasks_db")


async def install(url):
    set_up(url)
    on_django.migrate()


def work(wait_for_start):
    from django.core.management import call_command, load_command_class
    from django.db import connection

    command = load_command_class("django_tasks_db", "db_worker")
    connection.ensure_connection()
    wait_for_start()
    call_command(command, "--no-startup-delay", "--no-reload", "--interval=0.01", verbosity=0)
