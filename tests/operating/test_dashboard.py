"""The dashboard over HTTP: who gets in, and what they may do."""

import asyncio
import html
import re
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import httpx
import pytest
import trio
from scene import LARGE, SHOWN
from starlette.applications import Starlette
from starlette.routing import Mount

import trioqueue
from support.apps import Work, kind, sql
from support.processes import wait_until
from trioqueue.dashboard import Dashboard

PAGES = ["/", "/jobs", "/queues", "/topics", "/schedules", "/workers", "/confirm?action=retry"]
OWN_PAGE = {"sec-fetch-site": "same-origin"}


@pytest.fixture
def visit(launch):
    """Starts `trioqueue ui`, and gives a client that has opened the address it printed."""
    clients = []

    def visit(*options):
        address, token = launch("ui", *options).expect(r"Dashboard: (.*)/\?token=(.*)").groups()
        clients.append(httpx.Client(base_url=address, follow_redirects=True, trust_env=False))
        assert clients[-1].get("/", params={"token": token}).url == f"{address}/"
        return clients[-1]

    yield visit
    for client in clients:
        client.close()


def test_only_the_token_lets_a_request_in(app, visit):
    job = app.sync.insert(Work())
    client = visit()
    assert client.base_url.host == "127.0.0.1"
    assert [client.get(path).status_code for path in PAGES] == [200] * len(PAGES)
    assert app.sync.workers.list() == []

    [token] = client.cookies.values()
    client.cookies.clear()
    for path in *PAGES, "/static/style.css", "/?token=", "/?token=%C3%A9", f"/?token={token[:-1]}":
        assert client.get(path).status_code == 403
    delete = f"/jobs/change?action=delete&id={job.id}&state=available"
    assert client.post(delete, headers=OWN_PAGE).status_code == 403
    assert client.get("/", headers={"authorization": f"Bearer {token}"}).status_code == 200
    assert app.sync.jobs.count() == 1


def test_other_sites_cannot_act_or_frame_it(app, visit):
    job = app.sync.insert(Work())
    client, delete = visit(), f"/jobs/change?action=delete&id={job.id}&state=available"
    for headers in [
        {},
        {"sec-fetch-site": "cross-site"},
        {"sec-fetch-site": "same-site"},  # another port of this host
        {"origin": "null"},
        {"origin": "http://127.0.0.1:1"},
    ]:
        assert client.post(delete, headers=headers).status_code == 403
    assert client.get(delete, headers=OWN_PAGE).status_code == 405
    assert "frame-ancestors 'none'" in client.get("/").headers["content-security-policy"]
    assert app.sync.jobs.count() == 1
    done = client.post(delete, headers={"origin": str(client.base_url).rstrip("/")})
    assert ("Deleted 1 job." in done.text, app.sync.jobs.count()) == (True, 0)


def test_read_only_shows_no_button_and_refuses_every_change(scene, visit):
    client = visit("--read-only")
    for path in *PAGES, f"/jobs/{scene.failed.id}", "/dead-letters?topic=notes&subscription=reader":
        assert 'method="post"' not in client.get(path).raise_for_status().text
    assert client.post("/queues/pause?queue=files", headers=OWN_PAGE).status_code == 403
    assert not scene.app.sync.queues.stats()["files"].paused


@pytest.mark.parametrize(
    ("path", "status", "complaint"),
    [
        ("/jobs/99", 404, "no job 99"),
        (f"/jobs/{2**64}", 400, "whole number"),
        ("/jobs?state=<b>", 400, "nknown state '<b>'"),
        ("/jobs?after=-1", 400, "whole number"),
        ("/jobs?key=%00", 400, "holds NUL"),
        ("/?window=999999", 400, "30 hours"),
        ("/dead-letters?topic=a&subscription=b", 404, "no subscription b"),
        ("/confirm?action=drop", 400, "retry, cancel or delete"),
    ],
)
async def test_a_bad_address_gets_a_page_that_says_why(app, path, status, complaint):
    async with client_of(Dashboard(app, authorize=lambda request: True)) as client:
        response = await client.get(path)
    assert (response.status_code, "<b>" in response.text) == (status, False)
    assert complaint in html.unescape(response.text)


def client_of(site):
    transport = httpx.ASGITransport(site)
    return httpx.AsyncClient(transport=transport, base_url="http://test", follow_redirects=True)


def test_mounted_under_asyncio_it_needs_only_a_url_and_keeps_to_its_path(
    scene, database_url, schema, monkeypatch
):
    async def is_admin(request):
        return request.headers.get("user") == "admin"

    async def browse():
        async with client_of(site) as client:
            assert (await client.get("/admin/q/")).status_code == 403
            client.headers["user"] = "admin"
            page = (await client.get(f"/admin/q/jobs/{scene.failed.id}")).text
            assert SHOWN in html.unescape(page)
            assert str(LARGE) in page
            for target in re.findall('(?:href|src)="([^"#]+)"', page):
                assert (await client.get(html.unescape(target))).status_code == 200
            together = await asyncio.gather(*(client.get(f"/admin/q{path}") for path in PAGES))
            assert {response.status_code for response in together} == {200}
            paused = await client.post("/admin/q/queues/pause?queue=files", headers=OWN_PAGE)
            assert (paused.url.path, "Resume" in paused.text) == ("/admin/q/queues", True)

    monkeypatch.setenv("TRIOQUEUE_SCHEMA", schema)
    site = Starlette(routes=[Mount("/admin/q", Dashboard(database_url, authorize=is_admin))])
    asyncio.run(browse())


async def test_mounting_needs_a_function_that_answers_true(app):
    with pytest.raises(TypeError, match="authorize"):
        Dashboard(app)
    with pytest.raises(trioqueue.ConfigurationError, match="authorize must be a function"):
        Dashboard(app, authorize=True)
    async with client_of(Dashboard(app, authorize=lambda request: request.get)) as client:
        assert (await client.get("/")).status_code == 403


def test_it_outlasts_a_database_outage(private_postgres, make_app, visit):
    with closing(make_app(private_postgres.url).sync) as sync:
        sync.insert(Work())
    client = visit("--database", private_postgres.url)
    private_postgres.stop()
    assert client.get("/").status_code == 503
    private_postgres.start()
    assert client.get("/").status_code == 200


async def test_a_number_that_python_refuses_does_not_break_the_list(app, database_url, schema):
    async with app.connect(), client_of(Dashboard(app, authorize=lambda request: True)) as client:
        sql(database_url, f"""select {schema}.insert_job('work', '{{"n": 1e5000}}')""")
        assert "0" * 5000 in (await client.get("/jobs?id=1")).text
        assert (await client.get("/jobs")).status_code == 200


def test_a_missing_static_file_is_not_a_server_error(app, visit):
    app.sync.insert(Work())
    client = visit()
    assert client.get("/static/missing.css").status_code == 404
    assert client.post("/static/style.css", headers=OWN_PAGE).status_code == 405


def test_a_handler_that_goes_on_past_its_timeout_is_shown_with_its_stack(app, visit, cli):
    Hang, released = kind("hang", timeout=0.05), threading.Event()

    @app.handler(Hang)
    def hangs_here(job):
        released.wait(len("<script>" * 8))

    job, client = app.sync.insert(Hang()), visit()
    with ThreadPoolExecutor(1) as thread:
        thread.submit(trio.run, lambda: app.serve(signals=False))
        try:
            wait_until(lambda: app.sync.jobs.get(job.id).overrun)
            listing, page = (client.get(path).text for path in ["/jobs", f"/jobs/{job.id}"])
            shown = cli("jobs", "show", job.id).out
        finally:
            released.set()
            app.shutdown.begin()
    for text in listing, page, shown:
        assert "to stop as it outlived its timeout" in text
    assert "in hangs_here" in shown
    assert "&lt;script&gt;" in page
