"""Django in a child process: under the worker, and under Django's test runner."""

from support.apps import sql
from support.processes import wait_until

JOBS = """
    import os

    import trioqueue
    from django.core.mail import send_mail
    from django.db import connection, transaction

    from shop.models import Note

    router = trioqueue.Router()

    @router.function(runner="process", retry=lambda job: 0)
    def write(text: str):
        job = trioqueue.current_job()
        with transaction.atomic():
            Note.objects.create(text=text)
            if job.attempt == 1:
                os._exit(1)
            job.sync.complete(connection, connection.settings_dict["NAME"])

    @router.function(runner="process")
    async def count():
        return await Note.objects.acount()

    @router.function(runner="process", max_attempts=1)
    def mail():
        from django.core import mail

        send_mail("Hello", "", "shop@example.com", ["ada@example.com"])
        return len(mail.outbox)
"""
TESTS = """
    from django.core import mail
    from django.db import connection
    from django.test import TestCase, TransactionTestCase
    from trioqueue import testing

    from shop import jobs
    from shop.models import Note
    from shop.queue import app

    class InAChild(TransactionTestCase):
        def test_it_uses_the_test_database_and_sends_no_mail(self):
            jobs.write.sync.insert("tested")
            jobs.mail.sync.insert()
            written, mailed = testing.sync.drain(app, raise_failures=False)
            self.assertEqual(written.result, connection.settings_dict["NAME"])
            self.assertEqual(Note.objects.get().text, "tested")
            self.assertEqual((mailed.result, mail.outbox), (1, []))

    class InTheTestsTransaction(TestCase):
        def test_it_stays_in_this_process(self):
            jobs.mail.sync.insert()
            testing.sync.drain(app)
            self.assertEqual(len(mail.outbox), 1)
"""


def test_the_orm_works_in_a_child_which_follows_the_test_runner(project):
    project.write({"shop/jobs.py": JOBS, "shop/tests.py": TESTS})
    project.manage("migrate", "--run-syncdb")
    assert "Ran 2 tests" in project.manage("test").log
    assert sql(project.url, "select * from shop_note") == []

    project.shell(
        """
        from shop.jobs import count, write
        count.options(after=[write.sync.insert("real").id]).sync.insert()
        """
    )
    worker = project.start("trioqueue", "run", TRIOQUEUE_PROCESS_POOL="size=1")
    finished = "select attempt, result from trioqueue.jobs where state = 'completed' order by id"
    wait_until(lambda: len(sql(project.url, finished)) == 2)
    assert worker.stop() == 0
    assert sql(project.url, finished) == [(2, project.url.split("?")[0].split("/")[-1]), (1, 1)]
