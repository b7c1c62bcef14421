"""What `trioqueue run` says at its start."""

import re

from psycopg.conninfo import conninfo_to_dict, make_conninfo

SERVICE = """
    app = trioqueue.App(queues={"spare": trioqueue.Queue(3)}, health=True)
    app.handler(Work)(lambda job: None)
    app.topic("signups", Work).subscribe("welcome", concurrency=7)(lambda message: None)

    @app.function
    def clean_up(): ...

    @app.function(queue="ocr")
    def read_text(document: int): ...

    app.periodic("nightly", "0 3 * * *", clean_up.args(), timezone="Europe/Berlin")
"""


def said_at_the_start(process):
    process.expect_log("Schedule nightly")
    assert process.stop() == 0
    return re.findall(r"INFO trioqueue: ((?:Serv|Started|Queue|Sub|Sched).*)", process.log)


def test_it_names_the_database_queues_kinds_schedules_and_address(database, run, schema):
    url = make_conninfo(database["database_url"], password="hunter2", sslpassword="hunter3")
    process = run(SERVICE, **database | {"database_url": url})
    address, started, *rest = said_at_the_start(process)
    assert re.fullmatch(r"Serving HTTP on http://127\.0\.0\.1:\d+", address)
    assert re.fullmatch(rf"Started on .*dbname=postgres user=postgres, in schema {schema}", started)
    assert conninfo_to_dict(url)["host"] in started
    assert rest == [
        "Queue default, 100 at a time: clean_up, work",
        "Queue ocr, 100 at a time: read_text",
        "Queue spare, 3 at a time: only jobs that an insert sends there",
        "Subscription welcome@signups, 7 at a time",
        "Schedule nightly: 0 3 * * * in Europe/Berlin",
    ]
    assert "hunter" not in process.log


def test_it_leaves_out_the_queues_that_this_process_does_not_work(database, run):
    said = said_at_the_start(run(SERVICE, "--only=ocr", **database))
    assert said[2:-1] == ["Queue ocr, 100 at a time: read_text"]
