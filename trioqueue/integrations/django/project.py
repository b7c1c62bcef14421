"""The project's app, for processes that begin without Django, such as those of `--processes`."""

import django
from django.apps import apps

from trioqueue.integrations.django.discovery import project_app

if not apps.ready:
    django.setup()

app = project_app()
