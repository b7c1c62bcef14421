"""`manage.py trioqueue`: the `trioqueue` command, on the project's app and database."""

import argparse
import importlib
import os
import sys
from typing import Any

from django.core.management.base import BaseCommand, CommandParser

from trioqueue import cli
from trioqueue.integrations.django.apps import project_app

_TARGET = "trioqueue.integrations.django.project:app"


class Command(BaseCommand):
    help = f"Runs a trioqueue command on the project's app: {', '.join(sorted(cli.COMMANDS))}."

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument("words", nargs=argparse.REMAINDER, metavar="COMMAND ...")

    def handle(self, *_: object, words: list[str], **options: Any) -> None:
        settings = project_app().settings
        for variable in "TRIOQUEUE_DATABASE_URL", "TRIOQUEUE_DEV_DATABASE_URL":
            os.environ[variable] = settings.database or ""
        os.environ["TRIOQUEUE_SCHEMA"] = settings.schema
        if words and _takes_app(words[0]):
            words = [words[0], _TARGET, *words[1:]]
        sys.argv[1:] = words
        try:
            cli.main()
        except SystemExit as ended:
            if ended.code:  # a success returns, as `call_command` expects
                raise


def _takes_app(name: str) -> bool:
    if name not in cli.COMMANDS:
        return False
    command = importlib.import_module(f"{cli.__name__}.{name}").command
    return any(parameter.name == "target" for parameter in command.params)
