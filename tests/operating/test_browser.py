"""The dashboard in headless Chromium."""

import pytest
from playwright.sync_api import expect, sync_playwright
from scene import LARGE, SHOWN, ImportFile

from support.apps import Work
from support.processes import program

expect.set_options(timeout=30_000)


@pytest.fixture
def page(scene, launch):
    """Fails the test if a page shows an error or a dialog, or loads from elsewhere."""
    chromium, faults = program("chromium"), []
    address, token = launch("ui").expect(r"Dashboard: (.*)/\?token=(.*)").groups()
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium)
        page = browser.new_page(base_url=address)
        for event in "pageerror", "dialog", "console":
            page.on(event, lambda fault: faults.append(fault))
        page.on("request", lambda sent: sent.url.startswith(address) or faults.append(sent.url))
        page.goto(f"/?token={token}")
        yield page
        browser.close()
    assert faults == []


def test_a_failed_job_is_found_read_retried_and_seen_to_complete(scene, page):
    page.get_by_role("link", name="Discarded").click()
    expect(page.locator("tbody")).to_contain_text(f"ValueError: {SHOWN}")
    page.get_by_role("link", name=f"import_file #{scene.failed.id}").click()
    expect(page.locator("details pre")).to_contain_text("in _fail_until_mended")
    expect(page.locator("section", has_text="Args")).to_contain_text(str(LARGE))
    for part in "dl", "summary", "section:has(h2:text('Steps'))":
        expect(page.locator(part)).to_contain_text(SHOWN)
    assert page.locator("main img").count() == 0

    # Paused, so that only the page's own refresh can show the end.
    scene.app.sync.queues.pause("files")
    scene.is_mended = True
    page.get_by_role("link", name="Retry…").click()
    page.get_by_role("button", name="Retry").click()
    expect(page.locator("h1 .badge")).to_have_text("available")
    scene.app.sync.queues.resume("files")
    expect(page.locator("h1 .badge")).to_have_text("completed")

    page.get_by_role("link", name="Overview").click()
    expect(page.locator("figure", has_text="Throughput")).to_contain_text("1 in all")
    expect(page.locator("figure", has_text="Failures")).to_contain_text("2 in all")


def test_queues_dead_letters_and_bulk_changes(scene, page):
    jobs = scene.app.sync.jobs
    page.goto("/queues")
    page.get_by_role("button", name="Pause files").click()
    expect(page.get_by_role("button", name="Resume files")).to_be_visible()
    scene.app.sync.insert_many([ImportFile()] * 60)

    page.goto("/jobs?state=available")
    page.get_by_role("link", name="Next page").click()
    expect(page.locator("tbody tr")).to_have_count(10)
    page.get_by_role("link", name="Cancel all").click()
    expect(page.locator("h1")).to_have_text("Cancel 60 jobs?")
    late = scene.app.sync.insert(Work())
    page.get_by_role("button", name="Cancel").click()
    expect(page.get_by_role("status")).to_have_text("Cancelled 60 jobs.")
    assert jobs.get(late.id).state == "available"

    scene.is_mended = True
    page.goto("/topics")
    page.get_by_role("link", name="Dead letters of reader@notes").click()
    page.get_by_role("link", name="Replay all").click()
    expect(page.locator("h1")).to_have_text("Replay 1 dead letter?")
    page.get_by_role("button", name="Replay").click()
    expect(page.get_by_text("No dead letters")).to_be_visible()
    assert jobs.wait(scene.letter.id, 30).state == "completed"


def test_the_keyboard_alone_reaches_a_job_and_no_page_is_wider_than_a_phone(scene, page):
    with page.expect_navigation():
        page.keyboard.press("2")
    page.keyboard.press("/")
    page.keyboard.type("import_file")
    with page.expect_navigation():
        page.keyboard.press("Enter")
    page.keyboard.type("jj")
    scene.app.sync.insert(ImportFile(), delay=60)
    expect(page.locator("tbody tr")).to_have_count(3)  # the focus survives this refresh
    page.keyboard.press("Enter")
    expect(page.locator("h1")).to_contain_text(f"#{scene.failed.id} ")

    page.set_viewport_size({"width": 360, "height": 700})
    for path in page.url, "/", "/jobs", "/queues", "/topics", "/schedules", "/workers":
        page.goto(path)
        assert page.evaluate("document.documentElement.scrollWidth") <= 360


def double_click_across_a_reload(page, button):
    """The second click comes once the next page is there, and takes clicks."""
    button.hover()
    with page.expect_navigation():
        page.mouse.down()
        page.mouse.up()
    page.evaluate("Promise.all(document.getAnimations().map((each) => each.finished))")
    # Runs after the page's own listener, and sees whether the browser will act on the click.
    page.evaluate(
        """addEventListener("click", (event) => {
            window.second = [event.target.textContent, event.defaultPrevented]
        })"""
    )
    page.mouse.down(click_count=2)
    page.mouse.up(click_count=2)
    return page.evaluate("window.second")


def test_the_second_click_of_a_double_click_does_nothing_on_the_next_page(scene, page):
    sync = scene.app.sync
    job = sync.insert(Work(), delay=30 * 86400)
    page.goto(f"/jobs/{job.id}")
    cancel = page.get_by_role("button", name="Cancel")
    assert double_click_across_a_reload(page, cancel) == ["Retry…", True]
    assert sync.jobs.get(job.id).state == "cancelled"

    page.goto("/queues")
    pause = page.get_by_role("button", name="Pause files")
    assert double_click_across_a_reload(page, pause) == ["Resume", True]
    assert sync.queues.stats()["files"].paused
    page.get_by_role("button", name="Resume files").click()
    expect(pause).to_be_visible()


def test_a_quick_double_click_sends_one_request(scene, page):
    job, posts = scene.app.sync.insert(Work(), delay=30 * 86400), []
    page.on("request", lambda sent: sent.method == "POST" and posts.append(sent.url))
    page.goto(f"/jobs/{job.id}")
    page.get_by_role("button", name="Cancel").dblclick()
    expect(page.locator("h1 .badge")).to_have_text("cancelled")
    assert len(posts) == 1


def test_without_its_script_a_new_page_still_ignores_the_pointer_at_first(scene, page):
    page.route("**/live.js", lambda route: route.fulfill(content_type="text/javascript"))
    # Time stands still for animations, so the page stays new on however slow a machine.
    devtools = page.context.new_cdp_session(page)
    devtools.send("Animation.setPlaybackRate", {"playbackRate": 0})
    page.goto("/queues")
    pause = page.get_by_role("button", name="Pause files")
    expect(pause).to_have_css("pointer-events", "none")
    devtools.send("Animation.setPlaybackRate", {"playbackRate": 1})
    pause.click()
    expect(page.get_by_role("button", name="Resume files")).to_be_visible()
