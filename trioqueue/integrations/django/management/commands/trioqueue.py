"""`manage.py trioqueue`: the `trioqueue` command, on the project's app and database."""

import argparse
import importlib
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from django.core.management.base import BaseCommand, CommandParser

from trioqueue import cli
from trioqueue.integrations.django.discovery import project_app

_TARGET = "trioqueue.integrations.django.project:app"


class Command(BaseCommand):
    """`manage.py trioqueue`: the command line, on the project's app."""

    help = f"Runs a trioqueue command on the project's app: {', '.join(sorted(cli.COMMANDS))}."

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument("words", nargs=argparse.REMAINDER, action=_Words, metavar="COMMAND ...")

    def handle(self, *_: object, words: list[str], **options: Any) -> None:
        settings = project_app().settings
        variables = {
            "TRIOQUEUE_DATABASE_URL": settings.database or "",
            "TRIOQUEUE_DEV_DATABASE_URL": settings.database or "",
            "TRIOQUEUE_SCHEMA": settings.schema,
        }
        if path := options["pythonpath"]:  # Django gives it to this process, but not its children
            paths = filter(None, [path, os.environ.get("PYTHONPATH")])
            variables["PYTHONPATH"] = os.pathsep.join(paths)
        if words and _takes_app(words[0]):
            words = [words[0], _TARGET, *words[1:]]
        try:
            with _invoked_with(words, variables):
                cli.main()
        except SystemExit as ended:
            if ended.code:  # a success returns, as `call_command` expects
                raise


class _Words(argparse.Action):
    """Keeps the command's words, and takes Django's own options from among them."""

    def __call__(self, parser: Any, namespace: Any, values: Any, option_string: Any = None) -> None:
        djangos = BaseCommand().create_parser("", "trioqueue", add_help=False, allow_abbrev=False)
        djangos.called_from_command_line = parser.called_from_command_line
        djangos.prog = parser.prog
        _, namespace.words = djangos.parse_known_args(values, namespace)


@contextmanager
def _invoked_with(words: list[str], variables: dict[str, str]) -> Iterator[None]:
    """Undone afterwards: the caller of `call_command` lives on, and these may hold a password."""
    argv = sys.argv
    before = {name: os.environ[name] for name in variables if name in os.environ}
    sys.argv = [*argv[:1], *words]
    os.environ.update(variables)
    try:
        yield
    finally:
        sys.argv = argv
        for name in variables:
            os.environ.pop(name, None)
        os.environ.update(before)


def _takes_app(name: str) -> bool:
    if name not in cli.COMMANDS:
        return False
    command = importlib.import_module(f"{cli.__name__}.{name}").command
    return any(parameter.name == "target" for parameter in command.params)
