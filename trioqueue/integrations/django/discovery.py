"""Finds the project's app, and the jobs that its installed apps declare."""

from collections.abc import Iterator
from importlib import import_module
from types import ModuleType

from django.apps import apps
from django.conf import settings
from django.core.exceptions import ImproperlyConfigured
from django.utils.module_loading import module_has_submodule

from trioqueue.app.router import Router
from trioqueue.integrations.django.application import DjangoApp

_USUAL_MODULES = ("jobs", "tasks")

#: What the project's app takes over: the installed apps' routers, and the `django.tasks`.
installed = Router()


def project_app() -> DjangoApp:
    if (app := _find_app()) is None:
        raise ImproperlyConfigured(
            'TRIOQUEUE_APP must name a DjangoApp, as "shop.jobs:app" does; it is '
            f"{getattr(settings, 'TRIOQUEUE_APP', None)!r}"
        )
    return app


def discover() -> None:
    """Imports the modules that declare jobs, and includes each router that nothing else has."""
    # The app is missing for now if its own module is what calls `django.setup()`.
    _find_app()
    for module in list(_job_modules()):
        for value in vars(module).values():
            if type(value) is Router and not value._includers:
                installed.include(value)


def _find_app() -> DjangoApp | None:
    target = getattr(settings, "TRIOQUEUE_APP", None)
    module, _, name = str(target).replace(":", ".").rpartition(".")
    app = getattr(import_module(module), name, None) if isinstance(target, str) and module else None
    if not isinstance(app, DjangoApp):
        return None
    if app not in installed._includers:
        app.include(installed)
    return app


def _job_modules() -> Iterator[ModuleType]:
    names = getattr(settings, "TRIOQUEUE_MODULES", _USUAL_MODULES)
    if not isinstance(names, list | tuple) or not all(isinstance(name, str) for name in names):
        raise ImproperlyConfigured(
            f'TRIOQUEUE_MODULES must be a list of names, such as ["jobs"]; it is {names!r}'
        )
    for config in apps.get_app_configs():
        if config.name == __package__ or config.module is None:
            continue
        for name in names:
            if module_has_submodule(config.module, name):
                yield import_module(f"{config.name}.{name}")
