import httpx
import prometheus_client
import psutil
import trio
from prometheus_client.parser import text_string_to_metric_families

from support.apps import at_once, finish, kind, until
from support.crashing import crash_in_a_job
from support.plugins import handle
from support.processes import python, wait_until
from trioqueue.integrations.prometheus import Prometheus

LOCAL = "127.0.0.1:0"


def parse(text):
    """Values by name and label values, the labels in alphabetical order."""
    return {
        (sample.name, *(value for _, value in sorted(sample.labels.items()))): sample.value
        for family in text_string_to_metric_families(text)
        for sample in family.samples
    }


async def scrape(app, path="/metrics"):
    async with httpx.AsyncClient(trust_env=False, timeout=30) as client:
        response = await client.get(f"http://127.0.0.1:{app.http_address[1]}{path}")
    assert response.headers["content-type"].startswith("text/plain; version=0.0.4")
    return parse(response.text)


async def test_metrics_count_outcomes_time_attempts_and_show_the_queues(make_app):
    app = make_app(plugins=[Prometheus(buckets=[0.01, 600])], listen_addr=LOCAL)
    Mail = kind("mail", retry=at_once)

    @app.handler(Mail)
    async def second_time_lucky(job):
        await trio.sleep(0.02)
        assert job.attempt == 2

    async with app.running(signals=False):
        await app.insert_many([Mail()] * 3, queue="idle")
        await finish(app, Mail())

        async def counted():
            found = await scrape(app)
            return found.get(("trioqueue_jobs_total", "mail", "completed", "default")) and found

        found = await until(counted)

    outcomes = {key[2]: n for key, n in found.items() if key[0] == "trioqueue_jobs_total" and n}
    assert outcomes == {"completed": 1, "failed": 1}
    bucket = "trioqueue_job_duration_seconds_bucket"
    assert [found[bucket, "mail", le, "default"] for le in ("0.01", "600.0", "+Inf")] == [0, 2, 2]
    assert found["trioqueue_job_duration_seconds_sum", "mail", "default"] >= 0.04
    assert found["trioqueue_fetch_duration_seconds_count", "default"] >= 2
    assert found["trioqueue_queue_jobs", "idle", "available"] == 3
    assert found["trioqueue_queue_unhandled_jobs", "idle"] == 3
    assert found["trioqueue_queue_oldest_due_age_seconds", "idle"] >= 0.04
    assert found["trioqueue_queue_oldest_due_age_seconds", "default"] == 0
    assert found["trioqueue_database_up",] == 1


async def test_it_serves_the_programs_own_metrics_too_and_needs_no_database(make_app):
    registry = prometheus_client.CollectorRegistry()
    prometheus_client.Counter("orders", "Orders.", registry=registry).inc(2)
    app = make_app(None, plugins=[Prometheus("/stats", registry=registry)], listen_addr=LOCAL)
    async with app.running(signals=False):
        found = await scrape(app, "/stats")
    assert found["orders_total",] == 2
    assert ("trioqueue_database_up",) not in found


async def test_labels_stay_bounded_and_nothing_goes_uncounted(make_app):
    metrics = Prometheus(path=None, max_series=2)
    app = make_app(plugins=[metrics])
    kinds = [kind(f"kind{n}", queue=f"queue{n}") for n in range(5)]
    for Kind in kinds:
        handle(app, Kind)
    async with app.running(signals=False):
        for Kind in kinds:
            await finish(app, Kind())
        during = parse((await metrics.render()).decode())
    after = parse((await metrics.render()).decode())

    def completed(found, name):
        return {key[1]: n for key, n in found.items() if key[0] == name and key[2] == "completed"}

    assert not app.serves_http
    assert completed(after, "trioqueue_jobs_total") == {"kind0": 1, "kind1": 1, "(other)": 3}
    assert completed(during, "trioqueue_queue_jobs") == {"queue0": 1, "queue1": 1, "(other)": 3}


async def test_a_scrape_answers_while_the_database_does_not(make_app, proxy):
    app = make_app(proxy.url, plugins=[Prometheus()], listen_addr=LOCAL)
    async with app.running(signals=False):
        proxy.freeze()
        assert (await scrape(app))["trioqueue_database_up",] == 0
        proxy.thaw()
        assert (await scrape(app))["trioqueue_database_up",] == 1


def test_processes_that_share_a_port_label_their_own_metrics(tmp_path, database_url, schema):
    (tmp_path / "service.py").write_text(
        "import trioqueue\n"
        "from trioqueue.integrations.prometheus import Prometheus\n"
        "from support.apps import kind\n"
        "app = trioqueue.App(plugins=[Prometheus()])\n"
        "app.handler(kind(queue='mail'))(lambda job: None)\n"
    )
    command = f"-m trioqueue run service:app --processes 2 --listen {LOCAL}".split()
    settings = {"TRIOQUEUE_DATABASE_URL": database_url, "TRIOQUEUE_SCHEMA": schema}
    with python(*command, cwd=tmp_path, **settings) as service:
        port = service.expect_log(r"127\.0\.0\.1:(\d+)")[1]

        def fetches():
            text = httpx.get(f"http://127.0.0.1:{port}/metrics", trust_env=False, timeout=30).text
            return [key for key in parse(text) if key[0].endswith("fetch_duration_seconds_count")]

        [(_, pid, queue)] = wait_until(fetches)
        assert (psutil.Process(int(pid)).parent().ppid(), queue) == (service.pid, "mail")
        assert service.stop() == 0


async def test_a_job_rescued_from_a_dead_process_counts_as_a_crash(
    make_app, tmp_path, database_url, schema
):
    await trio.to_thread.run_sync(crash_in_a_job, tmp_path, database_url, schema)
    metrics, Mail = Prometheus(path=None), kind("mail", queue="mail")
    app = make_app(plugins=[metrics], lease=1)
    handle(app, Mail)

    async def crashes():
        found = parse((await metrics.render()).decode())
        counts = {key[1]: n for key, n in found.items() if key[0] == "trioqueue_job_crashes_total"}
        return counts.get("default") and counts

    async with app.running(signals=False):
        await finish(app, Mail())
        assert await until(crashes) == {"default": 1, "mail": 0}
