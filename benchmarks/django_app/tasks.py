import asyncio
import time

from django.tasks import task

from benchmarks.django_app.models import Row

# A worker sets this to what counts its calls.
count = None


@task
def nothing(n):
    count(n)


@task
def query(n):
    Row.objects.filter(id=n).exists()
    count(n)


@task
def wait(n):
    time.sleep(0.01)
    count(n)


@task
async def nothing_async(n):
    await asyncio.sleep(0)
    count(n)
