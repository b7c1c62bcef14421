import os

import django

SECRET_KEY = "for this example only"
ALLOWED_HOSTS = ["127.0.0.1"]
ROOT_URLCONF = "blog.urls"
DEFAULT_AUTO_FIELD = "django.db.models.BigAutoField"
DATABASES = {
    "default": {
        "ENGINE": "django.db.backends.postgresql",
        "NAME": os.environ.get("PGDATABASE", "blog"),
    }
}

INSTALLED_APPS = ["blog", "trioqueue.integrations.django"]
TRIOQUEUE_APP = "blog.jobs:app"

if django.VERSION >= (6, 1):
    INSTALLED_APPS += ["newsletter"]
    MAILERS = {"default": {"BACKEND": "django.core.mail.backends.console.EmailBackend"}}
    TASKS = {
        "default": {
            "BACKEND": "trioqueue.integrations.django.TaskBackend",
            "QUEUES": ["default", "mail"],
        }
    }
