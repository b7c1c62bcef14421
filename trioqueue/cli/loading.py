"""Finds the app that `module:attribute` names."""

import importlib
import operator
import os
import sys
import traceback

import click

lazy from trioqueue import App


def split_target(target: str) -> tuple[str, str]:
    module_name, _, attribute = target.strip().partition(":")
    names = [*module_name.split("."), *attribute.split(".")]
    if not all(name.isidentifier() for name in names) or module_name.endswith(".py"):
        raise click.UsageError(
            f"{target!r} does not name an app; write MODULE:APP, such as service:app for the "
            "variable app in service.py."
        )
    return module_name, attribute


def load_app(target: str) -> App:
    module_name, attribute = split_target(target)
    sys.path.insert(0, os.getcwd())
    try:
        module = importlib.import_module(module_name)
    except Exception as error:
        raise click.ClickException(_import_failure(module_name, error)) from error
    try:
        app = operator.attrgetter(attribute)(module)
    except AttributeError:
        problem = f"{module_name} has no {attribute!r}"
    else:
        if isinstance(app, App):
            return app
        problem = f"{module_name}:{attribute} is a {type(app).__name__}, not a trioqueue.App"
    apps = [f"{module_name}:{key}" for key, value in vars(module).items() if isinstance(value, App)]
    raise click.ClickException(f"{problem}; try {' or '.join(apps)}" if apps else problem)


def _import_failure(module_name: str, error: Exception) -> str:
    if isinstance(error, ModuleNotFoundError) and f"{module_name}.".startswith(f"{error.name}."):
        return f"there is no module {module_name!r} in {os.getcwd()} or among those installed"
    own_frames = [
        frame
        for frame in traceback.extract_tb(error.__traceback__)
        if frame.filename.startswith(os.getcwd() + os.sep)
        and "site-packages" not in frame.filename
        and frame.filename != __file__
    ]
    where = f" at {own_frames[-1].filename}:{own_frames[-1].lineno}" if own_frames else ""
    return f"importing {module_name} failed{where}: {type(error).__name__}: {error}"
