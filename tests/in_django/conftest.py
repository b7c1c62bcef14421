"""Django is global, so each test here writes a project, and runs its `manage.py`."""

import shutil
import textwrap
from pathlib import Path

import pytest
from psycopg.conninfo import conninfo_to_dict

from support.processes import python

MANAGE = """
import sys
from django.core.management import execute_from_command_line

if __name__ == "__main__":
    execute_from_command_line(sys.argv)
"""
SETTINGS = """
SECRET_KEY = "for tests only"
DEFAULT_AUTO_FIELD = "django.db.models.BigAutoField"
DATABASES = {{
    "default": {{"ENGINE": "django.db.backends.postgresql", "NAME": {name!r}, "OPTIONS": {rest!r}}}
}}
INSTALLED_APPS = ["shop", "trioqueue.integrations.django"]
TRIOQUEUE_APP = "shop.queue:app"
"""
SHOP = {
    "shop/queue.py": """
        from trioqueue.integrations.django import DjangoApp

        app = DjangoApp()
    """,
    "shop/models.py": """
        from django.db import models

        class Note(models.Model):
            text = models.TextField(unique=True)
    """,
}


class Project:
    """Has an installed app `shop`, with a model `Note`, and a `DjangoApp` in `shop.queue`."""

    def __init__(self, folder, url, reaped):
        self.url = url
        self._folder = folder
        self._reaped = reaped
        rest = conninfo_to_dict(url)
        settings = SETTINGS.format(name=rest.pop("dbname"), rest=rest)
        self.write({"manage.py": MANAGE, "settings.py": settings, **SHOP})

    def write(self, files):
        """Adds to the end of a file that exists."""
        for name, source in files.items():
            path = self._folder / name
            path.parent.mkdir(parents=True, exist_ok=True)
            if path.parent != self._folder:
                path.with_name("__init__.py").touch()
            with path.open("a") as file:
                file.write(textwrap.dedent(source) + "\n")

    def copy(self, folder):
        """Puts the modules of a folder beside this file into `shop`."""
        shutil.copytree(Path(__file__).with_name(folder), self._folder / "shop", dirs_exist_ok=True)

    def run_cases(self):
        """Has Django's test runner run all of `shop.cases`."""
        count = (self._folder / "shop/cases.py").read_text().count("def test_")
        assert f"Ran {count} test" in self.manage("test", "shop.cases").log

    def start(self, *words, **environment):
        environment["DJANGO_SETTINGS_MODULE"] = "settings"
        return self._reaped(python("manage.py", *words, cwd=self._folder, **environment))

    def manage(self, *words, status=0, **environment):
        process = self.start(*words, **environment)
        assert process.wait(90) == status, process
        return process

    def shell(self, source, **environment):
        """The lines that it prints."""
        command = f"exec({textwrap.dedent(source)!r}, {{}})"
        return self.manage("shell", "--verbosity=0", "-c", command, **environment).lines


@pytest.fixture
def project(tmp_path, own_database, reaped):
    return Project(tmp_path, own_database, reaped)
