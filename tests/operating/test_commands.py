"""The operator's commands, as real processes."""

import json
import os
import pty
import re
import signal
import subprocess
import sys
from contextlib import closing, suppress

import psycopg
import pytest
from scene import LARGE, MARKUP, SHOWN

from support.apps import Work, sql
from support.postgres import PrivatePostgres
from support.processes import python, wait_until
from trioqueue.cli import COMMANDS


def test_a_failed_job_is_found_read_and_retried(cli, scene):
    id = scene.failed.id
    [listed] = cli("jobs", "list", "--state=DISCARDED", "--queue=files", "--json").json
    assert (listed["id"], listed["args"]) == (id, {"text": MARKUP, "number": LARGE})
    assert re.search(rf"{id} +import_file +files +discarded +1/1", cli("jobs").out)

    shown = cli("jobs", "show", id).out
    for part in "in _fail_until_mended", f"ValueError: {SHOWN}", str(LARGE), "Dependants":
        assert part in shown
    assert not re.search("[\x1b\u202e]", shown + cli("jobs").out)
    details = cli("jobs", "show", id, "--json").json
    assert (details["steps"][0]["result"], details["dependants"]) == (LARGE, [scene.dependant.id])

    scene.is_mended = True
    assert cli("jobs", "retry", id).code == 0
    assert scene.app.sync.jobs.wait(id, 30).state == "completed"
    assert "Retry 2 jobs, of which 1 completed" in cli("jobs", "retry", "--queue=files").err


def test_a_list_is_paged(cli, app):
    ids = [job.id for job in app.sync.insert_many(map(Work, range(3)))]
    assert cli("jobs", "list", "--limit=2").err == f"For more, add --after {ids[1]}"
    assert [job["id"] for job in cli("jobs", "--after", ids[1], "--json").json] == ids[:1]
    assert [job["id"] for job in cli("jobs", "--oldest-first", "--json").json] == ids


def test_a_bulk_change_asks_first_and_takes_only_what_it_counted(cli, launch, app):
    app.sync.insert_many(map(Work, range(3)), queue="mail")
    other = app.sync.insert(Work())
    for answer in "n\n", "":
        refused = cli("jobs", "cancel", "--queue=mail", answer=answer)
        assert (refused.code, app.sync.jobs.count(state="cancelled")) == (1, 0)
        assert "Cancel 3 jobs?" in refused.err
        assert "pass --yes" in refused.err

    asking = launch("jobs", "cancel", "--queue=mail")
    asking.send("what?")
    asking.expect_log("invalid input")
    late = app.sync.insert(Work(), queue="mail")
    asking.send("y")
    assert (asking.wait(), asking.lines[-1].strip()) == (0, "Cancelled 3 jobs.")

    assert cli("jobs", "delete", "--state=cancelled", "--yes").out == "Deleted 3 jobs."
    assert [job.id for job in app.sync.jobs.list()] == [other.id, late.id]
    assert cli("jobs", "cancel", other.id).out == f"Job {other.id} is cancelled."
    assert cli("jobs", "cancel", "--all", "--yes").out == "Cancelled 1 job."


@pytest.mark.parametrize(
    ("words", "complaint"),
    [
        ("jobs show 99", "no job 99"),
        ("jobs show x", "not a valid integer"),
        ("jobs delete 1 99", "no job 99"),
        ("jobs delete", "either ids, or filters"),
        ("jobs delete --yes --queue=", "queue must be"),
        ("jobs list --state=failed", "is not one of"),
        ("jobs insert work [1]", "not one JSON object"),
        ("jobs insert a@b", "kind must be"),
        ("jobs insert work --run-at=2030-01-01", "with a time zone"),
        ("jobs insert work --delay=soon", "such as 30"),
        ("jobs insert work --file=absent.jsonl", "No such file"),
        ("queues pause defualt", "did you mean 'default'"),
        ("topics replay notes reader", "no subscription reader"),
        ("schedules remove hourly", "no schedule 'hourly'"),
        ("workers --schema=typo", "run `trioqueue migrate`"),
        ("workers --database=postgresql://me:hunter2@/db?host=/nowhere", "cannot connect"),
        ("dev service.py", "MODULE:APP"),
    ],
)
def test_a_mistake_is_one_line_and_changes_nothing(cli, app, database_url, words, complaint):
    app.sync.insert(Work())
    ran = cli(*words.split())
    assert ran.is_one_line_error(complaint)
    assert "hunter2" not in ran.err
    assert [job.state for job in app.sync.jobs.list()] == ["available"]
    assert sql(database_url, "select to_regnamespace('typo')") == [(None,)]


def test_insert_takes_an_argument_and_options(cli, app):
    app.sync.jobs.count()
    options = ["--queue=mail", "--priority=-1", "--delay=2h", "--tag=a", "--tag=b", "--key=k"]
    ran = cli("jobs", "insert", "send", f'{{"n": {LARGE}.0}}', *options, "--json")
    assert ran.err == "No live worker handles send in queue mail yet."
    job = app.sync.jobs.get(*ran.json)
    assert (job.kind, job.args, job.queue, job.priority) == ("send", {"n": LARGE}, "mail", -1)
    assert (job.state, job.tags, job.key) == ("scheduled", ("a", "b"), "k")


LINES = '{"n": 1}\n{"n": "é\u2028"}\n'


@pytest.mark.parametrize(
    "text",
    ["\ufeff" + LINES.replace("\n", "\r\n"), LINES.replace("\n", "\r"), f"\n \n{LINES.strip()} "],
    ids=["from Notepad", "carriage returns", "blank lines"],
)
def test_a_file_as_people_save_it_gives_the_same_jobs(cli, app, tmp_path, text):
    app.sync.jobs.count()
    (tmp_path / "jobs.jsonl").write_bytes(text.encode())
    assert cli("jobs", "insert", "work", "--file=jobs.jsonl").out == "Inserted 2 jobs."
    assert [job.args for job in app.sync.jobs.list()] == [{"n": 1}, {"n": "é\u2028"}]


@pytest.mark.parametrize(
    ("line", "complaint"),
    [
        (b'{"n": NaN}', "not one JSON object"),
        (b'{"n": 12345678901234567.89}', "a float would round"),
        (b'{"n": "\\u0000"}', "holds NUL"),
        ('{"n": "é"}'.encode("cp1252"), "save it as UTF-8"),
        ("{}".encode("utf-16"), "save it as UTF-8"),
        (b'{"n":' + b"[" * 200 + b"]" * 200 + b"}", "100 levels deep"),
        (b'{"n":' + b"[" * 200_000, "not one JSON object"),
    ],
    ids=["NaN", "digits", "NUL", "cp1252", "UTF-16", "deep", "bottomless"],
)
def test_a_bad_line_is_named_and_nothing_is_inserted(cli, app, tmp_path, line, complaint):
    app.sync.jobs.count()
    (tmp_path / "jobs.jsonl").write_bytes(b'{"n": 1}\n\n' * 2500 + line + b"\n{}\n")
    ran = cli("jobs", "insert", "work", "--file=jobs.jsonl")
    assert ran.is_one_line_error("line 5001", complaint, "Nothing was inserted")
    assert app.sync.jobs.count() == 0


def test_queues_are_listed_paused_and_resumed(cli, scene):
    scene.app.sync.insert(Work(), queue="orphans")
    assert cli("queues", "pause", "files").out == "Queue files is paused."
    listed = cli("queues").out
    assert re.search(r"files +0 +0 +0 +0 +1 +0 ", listed)
    assert listed.endswith("files: paused\norphans: no live worker can run its due work jobs")
    assert cli("queues", "resume", "files").code == 0
    assert not any(queue["paused"] for queue in cli("queues", "list", "--json").json)


def test_topics_schedules_and_workers(cli, scene):
    assert re.search("notes +reader +reader@notes +live +0 +1", cli("topics").out)
    assert re.search(r"nightly +0 3 29 2 \*.* in \d", cli("schedules").out)
    assert re.search(rf":{os.getpid()} +live .* files, reader@notes", cli("workers").out)
    assert cli("workers", "--json").json[0]["schedules"] == ["nightly"]
    assert cli("schedules", "--json").json[0]["active"] is True

    scene.is_mended = True
    replayed = cli("topics", "replay", "notes", "reader", answer="y\n")
    assert "Replay 1 dead letter?" in replayed.err
    assert scene.app.sync.jobs.wait(scene.letter.id, 30).state == "completed"
    assert cli("topics", "unsubscribe", "notes", "reader", "--yes").code == 0
    assert cli("topics", "--json").json == []


@pytest.mark.parametrize("no_color", ["", "1"])
def test_top_redraws_a_terminal_until_ctrl_c(app, database_url, schema, no_color):
    app.sync.insert(Work(), queue="first")
    command = [sys.executable, "-m", "trioqueue", "top", "--every=100ms", f"--schema={schema}"]
    environment = {"DATABASE_URL": database_url, "NO_COLOR": no_color, "TERM": "xterm"}
    ours, theirs = pty.openpty()
    screen = bytearray()

    def shows(text):
        screen.extend(terminal.read(65536))
        return text in screen

    with (
        open(ours, "rb", buffering=0) as terminal,
        subprocess.Popen(command, stdout=theirs, env=os.environ | environment) as top,
    ):
        os.close(theirs)
        try:
            wait_until(lambda: shows(b"first"))
            app.sync.insert(Work(), queue="second")
            wait_until(lambda: shows(b"second"))
        finally:
            top.send_signal(signal.SIGINT)
            with suppress(OSError):
                terminal.read()
    assert top.returncode == 130
    assert bool(re.search(rb"\x1b\[(1;)?3\dm", screen)) is not bool(no_color)


def test_top_prints_once_into_a_pipe(cli, scene):
    assert cli("top").out.startswith("1 live worker\ncompleted")
    assert cli("top", "--json").json.keys() == {"stats", "activity", "workers"}


def problems(ran):
    found = {each["check"]: each["detail"] for each in json.loads(ran.out) if not each["ok"]}
    assert ran.code == bool(found)
    return found


def test_doctor_names_each_problem_and_then_finds_none(cli, make_app, tmp_path):
    with closing(PrivatePostgres(tmp_path / "durable", settings={})) as server:
        doctor = ["doctor", "--database", server.url, "--json", "--patience=0"]
        assert "trioqueue migrate" in problems(cli(*doctor))["schema"]
        with closing(make_app(server.url).sync) as sync, psycopg.connect(server.url) as conn:
            job = sync.insert(Work())
            conn.execute("select txid_current()")
            found = problems(cli(*doctor))
            assert found.keys() == {"handlers", "vacuum"}
            assert "work in queue default" in found["handlers"]
            assert f"session {conn.info.backend_pid} " in found["vacuum"]
            sync.jobs.cancel(job.id)
        assert problems(cli(*doctor[:-1])) == {}
        server.stop()
        assert problems(cli(*doctor)).keys() == {"connection"}


def test_doctor_sees_a_wrong_clock_and_a_server_that_is_not_durable(app, database_url, schema):
    app.sync.jobs.count()
    source = (
        "import time, time_machine; time_machine.travel(time.time() + 600).start();"
        "time.time();"  # the moved clock stands still until it is first read
        "from trioqueue.cli import main; main()"
    )
    with python("-c", source, "doctor", f"--database={database_url}", "--schema", schema) as doctor:
        assert doctor.wait() == 1
        doctor.expect(r"clock +problem +this machine's is (599|600)\.\d+ s ahead")
        doctor.expect("connection +problem +fsync")


def test_help_loads_neither_trio_nor_the_driver():
    with python("-X", "importtime", "-m", "trioqueue", "--help") as command:
        assert command.wait() == 0
        assert not re.search(r"\| +(trio|psycopg|rich)$", command.log, re.M)
        assert all(command.expect(f"^  {name} ") for name in COMMANDS)


def test_the_shell_completes_commands_and_choices(cli):
    def complete(line):
        asked = {"COMP_WORDS": line, "COMP_CWORD": line.count(" ")}
        return cli(_TRIOQUEUE_COMPLETE="bash_complete", **asked).out.split()

    assert complete("trioqueue qu") == ["plain,queues"]
    assert complete("trioqueue jobs list --state dis") == ["plain,discarded"]


def test_embedded_in_the_wrong_folder_is_named_and_not_created(cli, tmp_path):
    assert cli("queues", "--database", "embedded").is_one_line_error(f"{tmp_path}/.trioqueue")
    assert not (tmp_path / ".trioqueue").exists()


def test_migrate_makes_the_schema_that_its_check_asks_for(cli):
    assert cli("migrate", "--check").is_one_line_error("trioqueue migrate")
    assert "Applied version 1" in cli("migrate").out
    assert cli("migrate", "--check").code == 0


@pytest.mark.parametrize("name", sorted(COMMANDS))
def test_every_command_loads_and_shows_its_help(cli, name):
    ran = cli(name, "--help")
    assert (ran.code, ran.err) == (0, "")
    assert ran.out.startswith(f"Usage: trioqueue {name} ")
