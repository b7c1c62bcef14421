"""Real processes whose `def` handlers never return."""

import trioqueue
from support.apps import kind, sql
from support.processes import running_in, wait_until

HANGS = """
    import subprocess
    from trioqueue.engine.execute import overruns
    overruns.LOOK_EVERY = overruns.TIME_TO_OBEY = overruns.LEAST_OVERRUN = 0.05

    app = watched_app(retry=lambda job: 600, queues={"default": trioqueue.Queue(%d)})

    @app.handler(kind("hang", timeout=0.05))
    def hangs_here(job):
        say("started")
        subprocess.run(["sleep", "600"])
"""
Hang = kind("hang")


def test_with_no_thread_left_for_too_long_it_fails_and_so_do_those_attempts(
    database, run, app, jobs, tmp_path
):
    app.sync.insert_many([Hang(), trioqueue.Insert(Hang(), max_attempts=1), Hang()])
    process = run(HANGS % 100, threads=1, stuck_timeout="200ms", shutdown_timeout=600, **database)
    assert process.wait() == 1
    assert process.lines[-2:] == ["close cache", "flush"]
    assert "Shutdown ended: FAILED" in process.log
    assert running_in(tmp_path) == []
    assert jobs("state, attempt, crashes, interruptions") == [
        ("retryable", 1, 0, 0),
        ("discarded", 1, 0, 0),
        ("available", 0, 0, 0),
    ]
    [error] = app.sync.jobs.get(1).errors
    assert "outlived its timeout of 0.05 s" in error.error
    assert "in hangs_here" in error.traceback


def test_a_program_whose_only_queue_is_all_stuck_ends_too_and_another_saves_the_outcome(
    database, start, app, jobs, tmp_path
):
    app.sync.insert(Hang(), max_attempts=1)
    source = HANGS % 1 + "    app.run_blocking()"
    process = start(source, stuck_timeout=0, lease=1, flush_grace=1, **database)
    assert process.wait() == 1
    assert running_in(tmp_path) == []
    assert jobs("state") == [("running",)]

    sql(database["database_url"], f"update {database['schema']}.worker set lease = '0'")
    rescuer = """
        app = trioqueue.App(plugins=[trioqueue.plugin(job_finalize=lambda job, state: say(state))])
        app.handler(kind("hang"))(lambda job: None)
        app.run_blocking()
    """
    start(rescuer, **database).expect("discarded")
    assert jobs("state, crashes") == [("discarded", 0)]


def test_without_a_supervisor_an_abandoned_job_is_interrupted_when_the_lease_ends(
    database, start, app, jobs
):
    app.sync.insert(Hang(), max_attempts=1)
    source = HANGS % 1 + "    app.run_blocking()"
    process = start(source, shutdown_timeout=0, flush_grace=1, lease=1, **database)
    process.expect("started")
    assert process.stop() == 1
    assert jobs("state") == [("running",)]

    sql(database["database_url"], f"update {database['schema']}.worker set lease = '0'")
    start("app = trioqueue.App(); app.run_blocking()", **database)
    wait_until(lambda: jobs("state") == [("available",)])
    assert jobs("attempt, errors, crashes, interruptions") == [(0, [], 0, 1)]
