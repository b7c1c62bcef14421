import re
import signal

import httpx

from support.processes import python, running_in

SERVICE = """
import trio, trioqueue
from support.apps import Work

app = trioqueue.App("host=/nowhere dbname=production", listen_url="host=/nowhere")

@app.handler(Work)
async def work(job):
    print("started in", VERSION)
    await app.shutdown.signal()
    print("finished in", VERSION)

@app.task
async def begin():
    await app.insert(Work())

VERSION = {}
"""


def test_dev_restarts_gracefully_survives_a_broken_edit_and_leaves_nothing(
    tmp_path, tmp_path_factory, reaped
):
    def save(version):
        """In one step, so that it is one change."""
        draft = tmp_path_factory.mktemp("draft") / "service.py"
        draft.write_text(SERVICE.format(version))
        draft.replace(tmp_path / "service.py")

    save(1)
    dev = reaped(python("-m", "trioqueue", "dev", "service:app", "--watch=.", cwd=tmp_path))
    dev.expect("started in 1")
    save("((")
    dev.expect("finished in 1")
    dev.expect_log("SyntaxError.*waiting for a file to change")
    save(2)
    dev.expect("started in 2")

    with httpx.Client(follow_redirects=True, trust_env=False) as client:
        address = client.get(dev.expect(r"Dashboard: (\S+)")[1]).url
        page = client.get(address.join("/jobs")).text
    assert re.findall(r'class="badge (\w+)', page) == ["running", "completed"]

    dev.signal(signal.SIGINT, group=True)
    assert dev.wait() == 0
    assert dev.lines[-2:] == ["started in 2", "finished in 2"]
    assert "database failed" not in dev.log
    assert running_in(tmp_path) == []


def test_dev_ends_an_app_that_is_frozen(tmp_path, reaped, database_url, schema):
    (tmp_path / "service.py").write_text(
        "import re, trioqueue\n"
        "app = trioqueue.App(lease=1)\n"
        "@app.task\n"
        "async def freeze(): re.match('(a+)+$', 'a' * 64 + '!')\n"
    )
    options = [f"--database={database_url}", f"--schema={schema}"]
    dev = reaped(python("-m", "trioqueue", "dev", "service:app", *options, cwd=tmp_path))
    dev.expect_log("killed by signal 9.*waiting for a file to change")
    assert dev.stop() == 1
    assert running_in(tmp_path) == []


def test_the_demo_goes_on_behind_the_dashboard(tmp_path, reaped):
    demo = reaped(python("-m", "trioqueue", "demo", "--ui", cwd=tmp_path, TMPDIR=tmp_path))
    demo.expect("4. What the database holds")
    with httpx.Client(follow_redirects=True, trust_env=False) as client:
        assert "warehouse@orders" in client.get(demo.expect(r"Dashboard: (\S+)")[1]).text
    demo.signal(signal.SIGINT, group=True)
    assert (demo.wait(), demo.log) == (0, "")
    assert (running_in(tmp_path), list(tmp_path.iterdir())) == ([], [])
