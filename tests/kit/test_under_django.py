"""The kit with a `DjangoApp`, in a copy of the blog example."""

import shutil
from pathlib import Path

from psycopg.conninfo import conninfo_to_dict

from support.processes import python

BLOG = Path(__file__).parents[2] / "docs" / "examples" / "blog"

TESTS = """
from django.test import TestCase, TransactionTestCase

from blog.jobs import CountWords, app
from blog.models import Post
from trioqueue import UsageError, testing

app.periodic("recount", 3600, CountWords(7))


class InOneTransaction(TestCase):
    def test_drain_names_the_remedy(self):
        with self.assertRaisesRegex(UsageError, "TransactionTestCase"):
            testing.sync.drain(app)


class WithRealCommits(TransactionTestCase):
    def test_the_test_database_needs_no_isolation(self):
        Post.objects.create(id=7, text="one two")
        testing.sync.tick(app, "recount")
        assert testing.sync.inserted(app, CountWords, conn=None) == [CountWords(7)]
        assert [job.state for job in testing.sync.drain(app)] == ["completed"]
"""


def test_drain_works_in_djangos_test_database_but_not_in_an_atomic_block(tmp_path, own_database):
    project = shutil.copytree(BLOG, tmp_path / "blog")
    (project / "blog" / "tests.py").write_text(TESTS)
    params = conninfo_to_dict(own_database)
    params["database"] = params.pop("dbname")
    environment = {f"PG{name.upper()}": value for name, value in params.items()}
    with python("manage.py", "test", cwd=project, **environment) as run:
        assert run.wait(90) == 0, run.log
        assert "Ran 2 tests" in run.log
