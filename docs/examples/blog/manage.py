"""A Django project. Serve it with `gunicorn blog.wsgi --workers 2 --preload`, and work its jobs
with `python manage.py trioqueue run`. PGHOST and its like say where the database is.
"""

import os

from django.core.management import execute_from_command_line

os.environ.setdefault("DJANGO_SETTINGS_MODULE", "blog.settings")
execute_from_command_line()
