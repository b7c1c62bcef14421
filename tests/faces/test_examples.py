"""The example services of the manual: their own tests, and each of them served for real."""

import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import django
import httpx
import pytest
from psycopg.conninfo import conninfo_to_dict

from support import run_page
from support.apps import sql
from support.processes import TESTS, program, python, running_in, wait_until

EXAMPLES = TESTS.parent / "docs/examples"
# The part of the blog that uses `django.tasks`.
HAS_NEWSLETTER = django.VERSION >= (6, 1)


@pytest.fixture
def launch(reaped, own_database, tmp_path):
    """Starts `python ARGUMENTS` in an example's folder, on a database of its own."""
    libpq = {
        f"PG{name.upper().replace('DBNAME', 'DATABASE')}": value
        for name, value in conninfo_to_dict(own_database).items()
    }
    environment = libpq | {
        "DATABASE_URL": own_database,
        "TRIOQUEUE_TEST_DATABASE_URL": own_database,
        "HYPOTHESIS_STORAGE_DIRECTORY": tmp_path,
        "PYTHONDONTWRITEBYTECODE": 1,
    }

    def launch(example, *arguments, **more):
        return reaped(python(*arguments, cwd=EXAMPLES / example, **environment | more))

    return launch


@pytest.mark.parametrize("example", ["signups", "orders"])
def test_an_examples_own_tests_pass(launch, example):
    # Without this project's own settings, as in a service's repository.
    tests = launch(example, "-m", "pytest", "-c", "/dev/null", "-p", "no:cacheprovider", ".")
    assert tests.wait(90) == 0
    assert " 2 passed" in tests.lines[-1]


def test_djangos_tests_pass_and_its_test_database_is_dropped(launch, own_database):
    tests = launch("blog", "manage.py", "test", "blog", *["newsletter"] * HAS_NEWSLETTER)
    assert tests.wait(90) == 0
    assert f"Ran {4 + HAS_NEWSLETTER} tests" in tests.log
    name = "test_" + conninfo_to_dict(own_database)["dbname"]
    assert sql(own_database, "select 1 from pg_database where datname = %s", [name]) == []
    assert sql(own_database, "select to_regnamespace('trioqueue')") == [(None,)]


def test_the_trio_service_counts_in_redis(launch, own_database, redis_port):
    redis = {"REDIS_URL": f"redis://127.0.0.1:{redis_port}"}
    service = launch("signups", "-m", "trioqueue", "run", "service:app", **redis)
    publisher = (
        "import service, time\n"
        "while len(service.signups.sync.subscriptions()) < 2: time.sleep(0.02)\n"
        "service.signups.sync.publish(service.Signup(7, 'a@example.com'))"
    )
    assert launch("signups", "-c", publisher).wait() == 0
    service.expect("welcome, a@example.com")
    members = [program("redis-cli"), "-p", str(redis_port), "smembers", "users"]
    wait_until(lambda: subprocess.check_output(members, text=True).split() == ["7"])
    assert service.stop() == 0


def test_fastapi_on_uvicorn_ships_what_was_committed(launch, own_database):
    service = launch("orders", "-m", "uvicorn", "service:api", "--port=0")
    url = service.expect_log(r"running on (\S+)")[1]
    with httpx.Client(base_url=url, trust_env=False) as client:
        assert client.post("/orders?item=unobtainium").status_code == 409
        id = client.post("/orders?item=tea").json()
        wait_until(lambda: client.get(f"/orders/{id}/shipped").json())
    service.stop()
    assert "Application shutdown complete" in service.log
    assert sql(own_database, "select state from trioqueue.jobs") == [("completed",)]


@pytest.mark.skipif(sys.platform == "win32", reason="gunicorn forks")
def test_django_under_gunicorn_inserts_from_forked_workers(launch, own_database):
    assert launch("blog", "manage.py", "migrate", "--run-syncdb").wait() == 0
    options = ["--workers=3", "--preload", "--bind=127.0.0.1:0", "--no-control-socket"]
    web = launch("blog", "-m", "gunicorn", "blog.wsgi", *options)
    worker = launch("blog", "manage.py", "trioqueue", "run", "--processes=2")
    url = web.expect_log(r"Listening at: (\S+)")[1]

    def write(words):
        with httpx.Client(base_url=url, trust_env=False, timeout=30) as client:
            assert client.post("/posts", data={"text": "spam"}).status_code == 400
            job = client.post("/posts", data={"text": "word " * words}).json()["job"]
            wait_until(lambda: client.get(f"/jobs/{job}").json()["state"] == "completed")

    with ThreadPoolExecutor(6) as clients:
        list(clients.map(write, range(1, 13)))
    assert sql(own_database, "select words from blog_post order by 1") == [
        (words,) for words in range(1, 13)
    ]
    jobs = 24 if HAS_NEWSLETTER else 12
    assert sql(own_database, "select count(*) from trioqueue.jobs") == [(jobs,)]
    if HAS_NEWSLETTER:
        worker.expect("Subject: A new post", 12)
    worker.expect_log("started process", 2)
    assert (worker.stop(), web.stop()) == (0, 0)
    check = launch("blog", "manage.py", "trioqueue", "migrate", "--check")
    assert (check.wait(), check.lines) == (0, ["Schema trioqueue is up to date."])


CRASHING = """
import sys, trio, uvicorn
from service import api, app

@app.task
async def crash():
    await trio.to_thread.run_sync(sys.stdin.readline)
    raise ValueError("broken")

uvicorn.run(api, port=0)
"""


def test_uvicorn_stops_when_the_runtime_has_crashed(launch):
    service = launch("orders", "-c", CRASHING)
    service.expect_log("running on")
    service.send()
    assert service.wait(10) == -signal.SIGTERM
    assert "ValueError: broken" in service.log
    assert "Application shutdown complete" in service.log


def test_manage_py_takes_djangos_options_after_the_command(launch, tmp_path):
    (tmp_path / "elsewhere.py").write_text("from blog.settings import *\nprint('elsewhere')")
    options = ["--settings", "elsewhere", f"--pythonpath={tmp_path}", "-v", "0", "--no-color"]
    worker = launch("blog", "manage.py", "trioqueue", "run", *options, "--processes", "1")
    worker.expect("elsewhere", 2)  # the child finds them too
    worker.stop()
    usage = launch("blog", "manage.py", "trioqueue", "jobs", "--skip-checks", "--help")
    assert usage.wait() == 0
    assert usage.lines[0].startswith("Usage: trioqueue jobs")


def test_the_page_runs_on_the_embedded_database(reaped, tmp_path):
    page = EXAMPLES.parent / "frameworks.md"
    reader = python("-P", run_page.__file__, page, cwd=tmp_path, TRIOQUEUE_DATABASE_URL="embedded")
    assert reaped(reader).wait(90) == 0
    wait_until(lambda: not running_in(tmp_path))
