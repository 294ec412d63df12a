"""Signing in to the console, and one pass through each of its views."""

import re
import threading
from contextlib import asynccontextmanager

import httpx
import uvicorn
from playwright.sync_api import expect
from starlette.applications import Starlette
from starlette.routing import Mount

from axon.testing import call
from tests.support.console import enter_token, say
from tests.support.ports import free_port
from tests.support.processes import wait_until
from tests.support.provider import STALL, delta, sse


def test_a_reply_streams_and_stays_text(project, model, visit):
    go = threading.Event()
    evil = (
        "<script>alert(1)</script> <img src=x onerror=alert(2)>\n\n![pic](http://127.0.0.1:9/x.png) "
        "[bad](javascript:alert(3)) snake_case_name 2 * 3 * 4 **a *b* c**\n\n"
        "| a | b |\n|---|---|\n| `x` | y |\n\n1. one\n   - inner\n2. two\n\n```\n<b>**raw**</b>\n```"
    )
    model.replies(sse(delta(content="It is **bold** "), go, delta(content=evil), delta("stop"), "[DONE]"))
    page = visit()
    say(page, "Hi <i>there</i>")
    reply = page.locator(".prose")
    expect(reply.locator("strong")).to_have_text("bold")
    expect(page.get_by_role("button", name="Stop")).to_be_visible()
    page.reload()
    expect(reply.locator("strong")).to_have_text("bold")
    go.set()
    for _ in ("as it comes", "from the log"):
        expect(reply).to_contain_text("<script>alert(1)</script> <img src=x onerror=alert(2)>")
        expect(reply).to_contain_text("[bad](javascript:alert(3)) snake_case_name 2 * 3 * 4 a b c")
        expect(reply.locator("a")).to_have_text(["Image: pic"])
        expect(reply.locator("strong em, td code, ol ul li, pre")).to_have_text(["b", "x", "inner", "<b>**raw**</b>"])
        expect(page.locator(".said")).to_have_text("Hi <i>there</i>")
        assert page.locator("main img, main script").count() == 0
        assert "token" not in page.url
        page.reload()


def test_a_turn_can_be_stopped_and_approved_in_the_chat(project, model, visit):
    model.replies(sse(delta(content="Half,"), STALL), call("send", to="ann"), "It is sent.")
    page = visit()
    say(page, "One")
    expect(page.locator(".prose")).to_have_text("Half,")
    page.get_by_role("button", name="Stop").click()
    expect(page.locator(".note")).to_have_text("Cancelled by operator.")
    say(page, "Two")
    page.get_by_role("button", name="Approve").click()
    expect(page.locator(".prose").last).to_have_text("It is sent.")
    assert model.said("user") == ["One", "Two"]
    project.axon("run", "--thread", page.url.rpartition("/")[2], "-p", "From a shell", "--model", "mock")
    expect(page.locator(".said").last).to_have_text("From a shell")


def test_a_parked_run_is_approved_from_the_inbox_and_its_trace_opens(project, model, visit):
    project.tool(
        """
        @axon.tool(effect="write-external")
        def pay(account: int):
            return account
        """,
        "bank",
    )
    model.replies(call("pay", account=12345678901234567890), "Paid.")
    run_id = project.json("run", "-p", "Pay", code=5)["run_id"]
    page = visit(place="inbox")
    expect(page.locator(".badge")).to_have_text("1")
    expect(page.locator(".arguments dd")).to_have_text("12345678901234567890")
    page.get_by_label("Reason").fill("Checked.")
    for key in ("Tab", "Tab", "Enter"):
        page.keyboard.press(key)
    expect(page.locator(".card footer")).to_contain_text("approved")
    page.get_by_role("link", name="Its run").click()
    expect(page.locator(".waterfall code")).to_have_text(["default", "chat/m", "bank.pay", "chat/m"])
    expect(page.locator(".page .facts").first).to_contain_text(re.compile("succeeded.*Tokens30"))
    page.locator(".waterfall summary", has_text="bank.pay").click()
    expect(page.locator(".waterfall")).to_contain_text("approved by operator: Checked.")
    assert run_id in page.url


def test_a_script_runs_from_its_form_and_asks_the_page(project, visit):
    project.script(
        """
        from typing import Literal
        async def main(count: int, tags: list[str], tone: Literal["dry", "warm"] = "dry", loud: bool = False):
            '''Greets.'''
            print(await send((await axon.ui.ask("Whom?", ["ann", "bob"])).selected))
            return f"{count + 1} {tags} {tone} {loud}"
        """
    )
    page = visit(place="catalog")
    page.get_by_label("Search the catalog").fill("greets")
    page.locator(".row").click()
    page.get_by_label("count").fill("x")
    page.get_by_role("button", name="Add to tags").click()
    page.keyboard.type("a")
    page.get_by_label("tone").select_option("warm")
    page.get_by_role("button", name="Run script").click()
    expect(page.get_by_label("count")).to_have_accessible_description("Give a whole number.")
    page.get_by_label("count").fill("2")
    page.get_by_role("button", name="Run script").click()
    expect(page.get_by_role("button", name="bob")).to_be_visible()
    page.reload()
    page.get_by_role("button", name="bob").click()
    page.get_by_role("button", name="Approve").click()
    expect(page.locator(".printed, .result pre")).to_have_text(["sent to bob\n", "3 ['a'] warm False"])


def test_under_serve_it_asks_for_the_token_and_fits_a_phone(project, visit):
    project.script("for n in range(100): await axon.request(f'turn {n} ' + 'x' * 300, model='mock')")
    project.axon("run", "-s", "main", "--thread", "long")
    page = visit("serve")
    page.set_viewport_size({"width": 360, "height": 700})
    refusal = page.get_by_text("was not accepted")
    enter_token(page, "wrong")
    expect(refusal).to_be_visible()
    expect(page.get_by_label("The operator's token")).to_be_visible()
    expect(page.get_by_label("Message")).to_be_hidden()
    enter_token(page, project.servers[0].token)
    expect(page.get_by_label("Message")).to_be_visible()
    expect(refusal).to_be_hidden()

    page.get_by_role("link", name="threads").click()
    page.get_by_role("link", name="long").click()
    expect(page.locator(".said").last).to_contain_text("turn 99")
    expect(page.locator(".said").last).to_be_in_viewport()
    page.get_by_role("button", name="Show earlier").click()
    expect(page.locator(".said")).to_have_count(100)
    assert page.evaluate("() => [...document.querySelectorAll('html, .scroller')].every(e => e.scrollWidth <= 360)")


def test_the_page_is_locked_down_and_the_links_token_is_only_for_dev(project):
    dev, served = project.serve("dev"), project.serve()
    policy = httpx.get(f"{served.url}/_axon/", trust_env=False).headers["content-security-policy"]
    assert "default-src 'none'" in policy
    assert "unsafe" not in policy
    assert served.get("/_axon/console/__init__.py").status_code == 404
    headers = {"Authorization": f"Bearer {re.search(r'token=([0-9a-f]+)', dev.said)[1]}"}
    assert [each.get("/_axon/project", headers=headers).status_code for each in (dev, served)] == [200, 401]


def test_a_call_that_was_cut_off_can_be_marked_as_done(project, visit):
    project.tool("import os\ndef pay(to: str) -> int: os._exit(9)", "bank")
    project.script("DURABLE = True\nasync def main(): return await pay('ann') + 1")
    project.axon("run", "-s", "main", code=9)
    run_id = project.json("runs")[0]["id"]
    project.axon("resume", run_id, code=5)
    page = visit(place="inbox")
    page.get_by_label("result").fill("41")
    page.get_by_role("button", name="It took effect").click()
    wait_until(lambda: project.json("runs")[0]["status"] == "succeeded")
    assert '"output":42' in project.sql("SELECT payload FROM entries WHERE type = 'pathway:complete'")[0][0]


def test_a_waiting_run_shows_its_batch_and_its_form_is_answered_in_the_inbox(project, visit):
    project.script(
        """
        from dataclasses import dataclass
        DURABLE = True
        @dataclass
        class Refund:
            amount: int
        async def invert(n):
            return 1 / n
        async def main():
            await axon.map(invert, [0, 1, 2], errors="keep")
            refund = await axon.ui.ask("How much?", output=Refund, park=True)
            await axon.receive(f"paid/{refund.selected.amount}")
        """
    )
    project.axon("run", "-s", "main", code=5)
    page = visit(place="runs")
    expect(page.locator(".row")).to_contain_text(re.compile("waiting.*an answer to “How much.*2 of 3 done · 1 failed"))
    page.locator(".row").click()
    expect(page.get_by_label("amount")).to_be_visible()
    page.get_by_role("link", name="inbox").click()
    expect(page.get_by_role("link", name="Its run")).to_be_visible()
    page.get_by_label("amount").fill("12")
    page.get_by_role("button", name="Answer").click()
    expect(page.locator(".card footer")).to_contain_text("answered")
    page.get_by_role("link", name="Its run").click()
    expect(page.locator(".waits")).to_have_text("the event paid/12")
    expect(page.get_by_role("progressbar")).to_have_attribute("aria-valuenow", "3")
    expect(page.get_by_role("table").filter(has_text="Failed item").locator("tbody tr")).to_have_count(1)


def test_it_works_under_the_prefix_of_an_application_that_mounts_the_project(project, model, browser, monkeypatch):
    monkeypatch.setenv("AXON_TOKEN", "the-operators-token")
    embedded = project.open(chdir=False)

    @asynccontextmanager
    async def lifespan(app):
        async with embedded:
            yield

    app = Starlette(routes=[Mount("/my/agent", embedded.asgi())], lifespan=lifespan)
    server = uvicorn.Server(uvicorn.Config(app, port=free_port(), ws="none", log_config=None))
    serving = threading.Thread(target=server.run)
    serving.start()
    model.replies("Hello from below.")
    try:
        wait_until(lambda: server.started)
        with browser.new_page() as page:
            page.goto(f"http://127.0.0.1:{server.config.port}/my/agent/_axon")
            enter_token(page, "the-operators-token")
            say(page, "Hi")
            expect(page.locator(".prose")).to_have_text("Hello from below.")
    finally:
        server.should_exit = True
        serving.join()


def test_a_failed_call_shows_its_traceback(project, visit):
    project.tool("def divide(): return 1 / 0", "maths")
    project.axon("call", "divide", code=1)
    page = visit(place="runs")
    page.get_by_role("link", name="divide").first.click()
    page.locator(".waterfall summary", has_text="maths.divide").last.click()
    expect(page.locator(".waterfall")).to_contain_text('File "src/tools/maths.py", line 1, in divide')
