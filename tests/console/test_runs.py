"""The console's list of runs, a run's page and the overview."""

import re

import pytest
from playwright.sync_api import expect

from tests.support.console import button, go

FRAGILE = """
    import os
    DURABLE = True
    for n in range(120):
        await axon.step(f"step {n}", lambda: "x")
    if not os.path.exists(axon.root / "mended"):
        raise ValueError("The feed is empty")
    print("All done")
"""


def fact(page, name):
    return page.locator(".facts div", has=page.get_by_text(name, exact=True)).locator("dd").first


def test_a_cancelled_sync_script_is_stopping_until_it_has_stopped(project, visit):
    project.script(
        """
        import os, time
        def main():
            print("Begun")
            while not os.path.exists("go"):
                time.sleep(0.02)
        """
    )
    page = visit(place="catalog")
    page.get_by_role("link", name="main").click()
    button(page, "Run script").click()
    expect(page.locator(".printed")).to_contain_text("Begun")
    button(page, "Cancel run").click()
    expect(fact(page, "Status")).to_have_text("stopping")
    go(page, "runs")
    expect(page.locator(".row .status")).to_have_text("stopping")

    project.write("go", "")
    expect(page.locator(".row .status")).to_have_text("cancelled")


@pytest.mark.stores
def test_a_failed_run_has_its_error_at_the_top_and_shows_a_resume_from_the_shell(project, visit):
    project.script(FRAGILE)
    run_id = project.json("run", "-s", "main", code=1)["run_id"]
    page = visit(place="runs")
    page.locator(".row").click()
    expect(page.locator(".why")).to_contain_text("The feed is empty")
    expect(page.locator(".why")).to_be_in_viewport()

    project.write("mended", "")
    project.axon("resume", run_id)
    expect(fact(page, "Status")).to_have_text("succeeded")
    expect(page.locator(".why")).to_have_count(0)
    expect(page.locator(".printed")).to_have_text("All done")


def test_a_run_is_resumed_with_a_larger_budget(project, model, visit):
    project.script("DURABLE = True\nfor n in range(3): await axon.request('Hi')")
    model.always = "Hello"
    project.axon("run", "-s", "main", "--max-tokens", "20", code=4)
    page = visit(place="runs")
    page.locator(".row").click()
    button(page, "Resume…").click()
    button(page, "Check first").click()
    expect(page.get_by_text("It would go on.")).to_be_visible()
    page.get_by_label("Most tokens").fill("1000")
    button(page, "Resume").click()

    expect(fact(page, "Status")).to_have_text("succeeded")


def test_a_run_that_was_parked_has_one_time_in_the_list_and_on_its_page(project, visit):
    (approval,) = project.json("call", "send", "--to", "ann", code=5)["approvals"]
    project.sql("UPDATE runs SET started_ms = started_ms - 9 * 3600 * 1000")
    project.axon("approve", approval)
    page = visit(place="runs")
    listed = page.locator(".row .short").last.inner_text()
    page.locator(".row").click()

    assert re.fullmatch(r"[\d.]+ m?s", listed)
    expect(fact(page, "Time")).to_have_text(listed)


def test_a_long_list_stays_live_and_back_keeps_its_place(project, visit):
    page = visit()
    server = project.servers[0]
    project.json("call", "send", "--to", "ann", code=5)
    for n in range(60):
        server.post("/_axon/runs", json={"tool": "builtin.list_files", "args": {}, "thread": f"t{n}"})
    go(page, "runs")
    button(page, "Show more").click()
    oldest = page.locator(".row").nth(60)
    expect(oldest).to_contain_text("needs approval")
    project.axon("approve", project.json("approvals")[0]["id"])
    expect(oldest).to_contain_text("succeeded")

    oldest.click()
    page.get_by_role("link", name="Back to runs").click()
    expect(oldest).to_be_focused()
    expect(oldest).to_be_in_viewport()


@pytest.mark.stores
def test_last_nights_failure_is_found_by_its_error_and_in_the_overview(project, model, visit):
    project.settings('prices."chat/m" = { input = 1000, output = 1000 }')
    project.script("await axon.request('Hi')\nraise ValueError('The feed is empty')", "nightly")
    model.always = "Hello"
    project.axon("run", "-s", "nightly", code=1)
    project.axon("run", "-p", "Something else")
    page = visit(place="runs")
    page.get_by_label("Search runs").fill("FEED night")
    expect(page.locator(".row")).to_have_text([re.compile(r"failed.*The feed is empty.*\$0\.0150.*\d:\d\d")])
    page.locator(".row").click()
    expect(page.locator(".why")).to_be_visible()
    page.go_back()
    expect(page.get_by_label("Search runs")).to_have_value("FEED night")
    expect(page.locator(".row")).to_be_focused()

    go(page, "overview")
    expect(page.locator(".facts")).to_have_text("Runs2Failed1Tokens30Cost$0.0300")
    page.locator(".measured.failed a").click()
    expect(page.locator(".row")).to_have_text([re.compile("nightly")])


@pytest.mark.postgres
def test_a_workers_run_streams_parks_and_is_approved(project, model, visit):
    project.script("DURABLE = True\nprint((await axon.request('Hi')).text)\nprint(await send('ann'))")
    model.replies("Hello")
    page = visit()
    project.servers[0].post("/_axon/runs", json={"script": "main", "queue": True})
    go(page, "runs")
    page.locator(".row", has_text="queued").click()
    expect(fact(page, "Status")).to_have_text("queued")
    project.worker()
    expect(page.locator(".prose")).to_have_text("Hello")
    button(page, "Approve").click()

    expect(fact(page, "Status")).to_have_text("succeeded")
    expect(page.locator(".outcome")).to_have_text("The call succeeded.")
    expect(page.locator(".printed").last).to_have_text("sent to ann")
