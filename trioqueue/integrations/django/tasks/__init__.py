"""A backend for `django.tasks`, which needs Django 6.

`backend` is what Django calls, `kinds` makes jobs of tasks, `running` works them, and `results`
reads them back in Django's terms.
"""
