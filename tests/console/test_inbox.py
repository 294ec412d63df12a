"""The console's inbox, and what its cards say once they have been decided."""

import pytest
from playwright.sync_api import expect

from tests.support.console import button


def park(project, script, *words):
    project.script(f"DURABLE = True\n{script}")
    return project.json("run", "-s", "main", *words, code=5)


def test_a_double_click_answers_one_question(project, visit):
    project.script("for n in (1, 2):\n    print((await axon.ui.ask(f'Question {n}?', ['yes', 'no'])).selected)")
    page = visit(place="catalog")
    page.get_by_role("link", name="main").click()
    button(page, "Run script").click()
    button(page, "yes").click()
    expect(page.get_by_text("Question 2?")).to_be_visible()
    button(page, "yes").click(click_count=1, trial=True)
    box = button(page, "yes").bounding_box()
    page.mouse.move(box["x"] + 5, box["y"] + 5)
    page.mouse.down(click_count=2)  # The second half of a double-click, which lands on the next question.
    page.mouse.up(click_count=2)
    button(page, "no").click()

    expect(page.locator(".printed")).to_have_text(["yes\n", "no\n"])


def test_a_call_of_a_disabled_module_can_be_rejected_and_approve_says_why_not(project, visit):
    project.write("modules/till/module.toml", 'description = "A till."')
    project.write("modules/till/tools/till.py", "@axon.tool(effect='write-external')\ndef pay(): ...")
    park(project, "await axon.tools.till.pay()")
    page = visit(place="catalog")
    page.get_by_role("link").filter(has_text="A till.").click()
    button(page, "Disable").dblclick(delay=50)
    expect(button(page, "Enable")).to_be_visible()

    page.get_by_role("link", name="inbox").click()
    button(page, "Approve").click()
    expect(page.locator(".card .failure")).to_contain_text("disabled")
    button(page, "Reject").click()
    expect(page.locator(".card footer")).to_have_text("rejectedby operator")


@pytest.mark.stores
def test_a_card_says_who_decided_elsewhere_and_how_the_call_went(project, visit):
    project.tool("@axon.tool(effect='write-external')\ndef pay(): raise OSError('The bank is shut')", "bank")
    (failing,) = park(project, "await pay()", "--as", "ann")["approvals"]
    (rejected,) = project.json("call", "send", "--to", "bob", code=5)["approvals"]
    cancelled = project.json("call", "send", "--to", "cy", code=5)["run_id"]
    page = visit(place="inbox")
    cards = page.locator(".card")
    expect(cards.first).to_contain_text("main for ann")
    expect(page.locator(".badge")).to_have_text("3")

    project.axon("approve", failing, "--by", "dee", "--reason", "Fine", code=1)
    project.axon("reject", rejected, "--by", "eve", "--reason", "Not Bob")
    project.axon("cancel", cancelled)
    expect(cards.locator("footer")).to_have_text(
        ["approvedby dee: Fine", "rejectedby eve: Not Bob", "unansweredIts run no longer waits. It is cancelled."]
    )
    expect(cards.first.locator(".failure")).to_contain_text("The bank is shut")
    expect(page.locator(".badge")).to_be_hidden()


def test_a_card_says_that_it_has_expired(project, visit):
    project.settings('approvals.expires = "4s"')
    page = visit(place="inbox")
    project.servers[0].post("/_axon/runs", json={"tool": "send", "args": {"to": "bob"}})
    page.reload()

    expect(page.locator(".card footer")).to_have_text("expiredNobody decided in time.")


def test_a_question_says_who_answered_it(project, visit):
    park(project, "await axon.ui.ask('Whom?', ['ann', 'bob'], park=True)")
    page = visit(place="inbox")
    expect(button(page, "ann")).to_be_visible()
    server = project.servers[0]
    (question,) = server.get("/_axon/questions").json()["items"]
    server.post(f"/_axon/questions/{question['id']}/answer", json={"selected": "bob", "by": "dee"})

    expect(page.locator(".card footer")).to_have_text("answeredby dee: bob")
