"""An operator's change takes only what was shown, in the dashboard and on the command line."""

import base64
import html
import random
import re
import zlib

import httpx
import pytest
import trio
from scene import Note

import trioqueue
from support.apps import Work, finish, finish_all, kind, until
from support.processes import wait_until
from trioqueue import State
from trioqueue.dashboard import Dashboard, confirmed

NAMES = "topic=notes&subscription=reader"


class Browser:
    """Each request meets a new `Dashboard`, as it might behind a load balancer."""

    def __init__(self, app):
        self._app = app

    async def request(self, method, path, **options):
        site = Dashboard(self._app, authorize=lambda request: True)
        async with httpx.AsyncClient(
            transport=httpx.ASGITransport(site),
            base_url="http://test",
            follow_redirects=True,
            headers={"sec-fetch-site": "same-origin"},
        ) as client:
            return await client.request(method, path, **options)

    async def open(self, path):
        return await self.request("GET", path)

    async def press(self, page, text):
        form = rf'<form method="post" action="([^"]+)">(<input[^>]*>)?<button[^>]*>{text}<'
        [(target, field)] = re.findall(form, page.text)
        data = dict(re.findall(r'name="(\w+)" value="([^"]*)"', field))
        return await self.request("POST", html.unescape(target), data=data)

    async def follow(self, page, text):
        [target] = re.findall(rf'href="([^"]+)"[^>]*>{text}<', page.text)
        return await self.open(html.unescape(target))


@pytest.fixture
def browser(app):
    return Browser(app)


async def insert(app, count, args=None, **options):
    return [job.id for job in await app.insert_many([args or Work()] * count, **options)]


async def states(app, ids):
    return [job.state for job in await app.jobs.list(ids=ids)]


async def test_older_jobs_that_enter_the_state_meanwhile_are_not_deleted(app, browser):
    async with app.connect():
        older, counted = await insert(app, 200), await insert(app, 5)
        await app.jobs.cancel_many(ids=counted)
        page = await browser.open("/confirm?action=delete&state=cancelled")
        assert "Delete 5 jobs?" in page.text
        await app.jobs.cancel_many(ids=older)
        await app.jobs.retry(counted[0])
        await app.jobs.delete(counted[1])
        done = await browser.press(page, "Delete")
        assert await app.jobs.ids() == [*older, counted[0]]
    left = "Left 2 alone: 1 had changed state, 1 had been deleted or pruned."
    assert f"Deleted 3 jobs. {left}" in done.text


async def test_a_job_that_finishes_after_the_count_is_not_run_again(app, browser):
    async with app.connect():
        ids = await insert(app, 2, delay=3600)
        await insert(app, 1)  # available, so a retry has nothing to do
        page = await browser.open("/confirm?action=retry")
        assert "Retry 2 jobs?" in page.text
        await app.jobs.cancel(ids[0])
        done = await browser.press(page, "Retry")
        assert await states(app, ids) == ["cancelled", "available"]
    assert "Retried 1 job. Left 1 alone: 1 had changed state." in done.text


async def test_a_counted_job_is_cancelled_in_any_unfinished_state(app, browser):
    async with app.connect():
        ids = await insert(app, 2, delay=3600)
        page = await browser.open("/confirm?action=cancel&state=scheduled")
        await app.jobs.retry(ids[0])
        assert "Cancelled 2 jobs.<" in (await browser.press(page, "Cancel")).text
        assert await states(app, ids) == ["cancelled"] * 2


async def test_a_retry_that_a_duplicate_prevents_says_so(app, browser):
    Once = kind(unique=trioqueue.Unique())
    async with app.connect():
        [first] = await insert(app, 1, Once())
        await app.jobs.cancel(first)
        [holder] = await insert(app, 1, Once())
        one = await browser.press(await browser.open(f"/confirm?action=retry&id={first}"), "Retry")
        many = await browser.press(await browser.open("/confirm?action=retry"), "Retry")
    assert (one.status_code, f"its duplicate, job {holder}," in one.text) == (409, True)
    assert "Retried 0 jobs. Left 1 alone: 1 had an unfinished duplicate." in many.text


async def test_every_action_of_a_stale_page_is_refused(app, browser):
    async with app.connect():
        [id] = await insert(app, 1, delay=3600)
        page = await browser.open(f"/jobs/{id}")
        deleting = await browser.follow(page, "Delete…")
        await app.jobs.retry(id)
        answers = [
            await browser.press(page, "Run now"),
            await browser.press(page, "Cancel"),
            await browser.follow(page, "Delete…"),
            await browser.press(deleting, "Delete"),
        ]
        assert await states(app, [id]) == ["available"]
    for answer in answers:
        assert (answer.status_code, f"Job {id} is available by now" in answer.text) == (409, True)
        assert f'href="/jobs/{id}"' in answer.text


async def test_a_finished_job_is_run_again_only_after_a_question_about_its_state(app, browser):
    runs = []
    app.handler(Work)(lambda job: runs.append(job.attempt))
    async with app.running(signals=False):
        [id] = await insert(app, 1, delay=3600)
        await app.jobs.cancel(id)
        stale = await browser.open(f"/jobs/{id}")
        assert 'method="post"' not in stale.text
        asked = await browser.follow(stale, "Retry…")
        await browser.press(asked, "Retry")
        await app.jobs.wait(id, 30)
        assert (await browser.follow(stale, "Retry…")).status_code == 409
        assert (await browser.press(asked, "Retry")).status_code == 409
        fresh = await browser.follow(await browser.open(f"/jobs/{id}"), "Retry…")
        assert "It has completed" in fresh.text
    assert runs == [1]


async def test_a_queue_that_was_paused_or_resumed_meanwhile_is_reported(app, browser):
    async with app.connect():
        await insert(app, 1)
        working = await browser.open("/queues")
        paused = await browser.press(working, "Pause")
        assert (await browser.press(working, "Pause")).status_code == 409
        assert (await browser.press(paused, "Resume")).status_code == 200
        assert "has been resumed already" in (await browser.press(paused, "Resume")).text


async def test_replaying_takes_only_the_dead_letters_that_were_shown(app, browser):
    notes = app.topic("notes", Note)
    notes.subscribe("reader", max_attempts=1)(lambda message: 1 / 0)

    async def dead_letters(count):
        await notes.publish_many([Note(1)] * count)

        async def all_dead():
            return not await app.jobs.count(state=["available", "running"])

        await until(all_dead)
        return await app.jobs.ids()

    async with app.running(signals=False):
        await dead_letters(1)
        one = await browser.follow(await browser.open(f"/dead-letters?{NAMES}"), "Replay…")
        await dead_letters(1)
        every = await browser.follow(await browser.open(f"/dead-letters?{NAMES}"), "Replay all…")
        ids = await dead_letters(1)
    async with app.connect():
        assert "Replayed 1 job." in (await browser.press(one, "Replay")).text
        assert (await browser.press(one, "Replay")).status_code == 409
        done = await browser.press(every, "Replay")
        assert await states(app, ids) == ["available", "available", "discarded"]
    assert "Replayed 1 job. Left 1 alone: 1 had changed state." in done.text


def form_of(text):
    return b"jobs=" + base64.urlsafe_b64encode(zlib.compress(text))


@pytest.mark.parametrize(
    ("query", "body"),
    [
        ("id=1", b""),
        ("up_to=1", b""),
        ("", b"jobs=nonsense"),
        ("", b"\xff"),
        ("", form_of(b'{"available": [1]}')[:-4]),
        ("", form_of(b'{"available": [1, -1]}')),
        ("", form_of(b'{"available": [1, %d]}' % (2**63 - 1))),
        ("", form_of(b'{"available": [1]}' + b" " * 2**25)),
        ("", form_of(b'{"available": [1]}') + b"&more=" + b"x" * 2**24),
    ],
    ids=["no state", "no jobs", "text", "bytes", "cut", "falling", "huge id", "inflated", "long"],
)
async def test_a_request_that_does_not_say_what_was_shown_changes_nothing(
    app, browser, query, body
):
    async with app.connect():
        await insert(app, 1)
        answer = await browser.request("POST", f"/jobs/change?action=delete&{query}", content=body)
        assert (answer.status_code, await app.jobs.count()) == (400, 1)


async def test_a_form_carries_a_million_scattered_jobs(app, browser, monkeypatch):
    ids = sorted(random.Random(1).sample(range(1, 10**8), 10**6))
    received = []

    async def change(app, action, counted):
        received.append(counted)
        return trioqueue.bulk.Report()

    monkeypatch.setattr(trioqueue.bulk, "change", change)
    form = {"jobs": confirmed.pack({State.DISCARDED: ids})}
    async with app.connect():
        await browser.request("POST", "/jobs/change?action=delete", data=form)
    assert received == [{State.DISCARDED: ids}]
    assert len(form["jobs"]) < 2 * 2**20


async def test_more_jobs_than_a_form_takes_are_refused_before_the_question(
    app, browser, monkeypatch
):
    monkeypatch.setattr(confirmed, "MOST_JOBS", 4500)
    async with app.connect():
        ids = await insert(app, 4501)
        refused = await browser.open("/confirm?action=delete")
        assert (refused.status_code, "use the command line" in refused.text) == (400, True)
        await app.jobs.delete(ids[0])
        done = await browser.press(await browser.open("/confirm?action=delete"), "Delete")
        assert ("Deleted 4,500 jobs." in done.text, await app.jobs.count()) == (True, 0)


async def test_a_job_whose_result_could_not_be_stored_is_shown_with_the_reason(app, browser, cli):
    app.handler(Work)(lambda job: object())
    async with app.running(signals=False):
        job = await finish(app, Work())
        [dependant] = await finish_all(app, [await app.insert(Work(), after=[job.id])])
        reason = job.result_error[:70]
        for path in "/jobs", f"/jobs/{job.id}", f"/jobs/{dependant.id}":
            assert reason in html.unescape((await browser.open(path)).text)

    def look():
        for words in ["list"], ["show", job.id], ["show", dependant.id]:
            assert reason in cli("jobs", *words).out
        return [cli("jobs", "--json").json[1], cli("jobs", "show", job.id, "--json").json]

    for shown in await trio.to_thread.run_sync(look):
        assert (shown["result"], shown["result_error"]) == (None, job.result_error)


def asking(launch, *words):
    """The command, once it waits for the answer to its question."""
    process = launch(*words)
    process.send("what?")
    process.expect_log("invalid input")
    return process


def agree(process):
    process.send("y")
    assert process.wait() == 0, process
    return "\n".join(process.lines).strip()


def test_the_command_deletes_only_the_jobs_that_it_counted(launch, app):
    jobs = app.sync.jobs
    ids = [job.id for job in app.sync.insert_many([Work()] * 6)]
    jobs.cancel_many(ids=ids[3:])
    process = asking(launch, "jobs", "delete", "--state=cancelled")
    jobs.cancel_many(ids=ids[:3])
    jobs.retry(ids[3])
    assert agree(process) == "Deleted 2 jobs. Left 1 alone: 1 had changed state."
    assert jobs.ids() == ids[:4]


def test_the_command_asks_before_it_runs_a_completed_job_again(cli, launch, scene):
    jobs, id = scene.app.sync.jobs, scene.failed.id
    scene.is_mended = True
    assert cli("jobs", "retry", id).code == 0
    assert jobs.wait(id, 30).state == "completed"
    scene.app.sync.queues.pause("files")
    refused = cli("jobs", "retry", id)
    assert f"Job {id} has completed. Run it again?" in refused.err
    assert (refused.code, jobs.get(id).state) == (1, "completed")

    process = asking(launch, "jobs", "retry", id, scene.letter.id)
    assert cli("jobs", "retry", id, "--yes").out == f"Job {id} is available."
    jobs.cancel(id)
    process.send("y")
    assert (process.wait(), jobs.get(id).state) == (1, "cancelled")
    assert f"job {id} is cancelled by now" in process.log
    assert jobs.wait(scene.letter.id, 30).state == "completed"


def test_the_command_replays_only_the_dead_letters_that_it_counted(launch, scene):
    process = asking(launch, "topics", "replay", "notes", "reader")
    scene.notes.sync.publish(Note(2))
    [late] = wait_until(lambda: scene.notes.sync.dead_letters("reader")[1:])
    scene.is_mended = True
    assert agree(process) == "Replayed 1 dead letter."
    assert scene.app.sync.jobs.wait(scene.letter.id, 30).state == "completed"
    assert scene.app.sync.jobs.get(late.id).state == "discarded"


def test_unsubscribing_keeps_the_messages_that_it_did_not_count(cli, launch, scene):
    sync, words = scene.app.sync, ["topics", "unsubscribe", "notes", "reader"]
    process = asking(launch, *words)
    scene.notes.sync.publish(Note(2))
    [late] = wait_until(lambda: scene.notes.sync.dead_letters("reader")[1:])
    assert "Removed it, and 1 undelivered message.\nKept 1 message" in agree(process)
    assert (sync.topics.subscriptions(), sync.jobs.ids(queue=late.queue)) == ([], [late.id])

    assert cli(*words).code == 1  # what was kept is asked about too
    assert cli(*words, answer="y\n").code == 0
    assert sync.jobs.ids(queue=late.queue) == []
    assert cli(*words).is_one_line_error("no subscription reader")
