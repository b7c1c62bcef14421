"""Tasks in a module that `django.setup()` does not import."""

from django.tasks import task


@task
def double(n):
    return 2 * n


@task(queue_name="mail")
async def triple(n):
    return 3 * n
