"""The console's chat."""

import threading

import pytest
from playwright.sync_api import expect

from axon.testing import call
from tests.support.console import button, go, say
from tests.support.provider import STALL, delta, error, sse


def held(first, rest):
    """A reply that stops after its first words, and the event that lets it go on."""
    event = threading.Event()
    return sse(delta(content=first), event, delta(content=rest), delta("stop"), "[DONE]"), event


def test_a_stopped_reply_is_still_there_after_a_reload(model, visit):
    model.replies(sse(delta(content="Half,"), STALL))
    page = visit()
    say(page, "One")
    expect(page.locator(".prose")).to_have_text("Half,")
    button(page, "Stop").click()
    expect(page.locator(".reply")).to_have_text("Half,Stopped here")

    page.reload()
    expect(page.locator(".reply")).to_have_text("Half,Stopped here")


def test_retry_after_a_providers_failure_does_not_double_the_message(project, model, visit):
    project.settings(retry="max_retries = 0")
    model.replies(error(503, "Overloaded"), "Hello")
    page = visit()
    say(page, "Hi")
    expect(page.locator(".failure")).to_contain_text("Overloaded")
    button(page, "Retry").click()

    expect(page.locator(".prose")).to_have_text("Hello")
    expect(page.locator(".said")).to_have_text(["Hi"])
    assert model.said("user") == ["Hi"]


def test_a_silent_provider_and_a_lost_server_each_have_a_sign(project, model, visit):
    model.replies(sse(STALL))
    page = visit()
    say(page, "Hi")
    expect(page.locator(".working")).to_contain_text("Waiting for the model")
    button(page, "Stop").click()
    go(page, "inbox")
    expect(page.get_by_text("Nothing waits")).to_be_visible()

    project.servers[0].process.terminate()
    expect(page.locator("#banner")).to_contain_text("cannot be reached")
    expect(page.get_by_text("Nothing waits")).to_be_hidden()


def test_a_double_click_on_send_sends_once_and_stops_nothing(model, visit):
    reply, event = held("Hello,", " there")
    model.replies(reply)
    page = visit()
    page.get_by_label("Message").fill("Hi")
    button(page, "Send").dblclick()
    expect(page.locator(".prose")).to_have_text("Hello,")
    event.set()

    expect(page.locator(".reply")).to_have_text("Hello, there")
    expect(page.locator(".said")).to_have_text(["Hi"])


def test_a_draft_outlasts_a_reload_and_a_sent_message_does_not_return(model, visit):
    model.replies("Hello")
    page = visit()
    page.get_by_label("Message").fill("A draft")
    page.reload()
    expect(page.get_by_label("Message")).to_have_value("A draft")
    button(page, "Send").click()
    expect(page.locator(".prose")).to_have_text("Hello")

    page.get_by_role("link", name="New chat").click()
    expect(page.get_by_text("Talk to")).to_be_visible()
    expect(page.get_by_label("Message")).to_have_value("")


def test_a_reply_is_commonmark(model, visit):
    model.replies(
        "Call f(*args, **kwargs).\n\n1. Run:\n   ```\n   if x:\n       y()\n   ```\n\n[https://a.test](https://b.test/)"
    )
    page = visit()
    say(page, "How?")
    expect(button(page, "Regenerate")).to_be_visible()

    assert page.locator(".prose p").first.inner_text() == "Call f(*args, **kwargs)."
    assert page.locator(".prose li pre").inner_text() == "if x:\n    y()"
    assert page.locator(".prose a").get_attribute("href") == "https://b.test/"


@pytest.mark.stores
def test_a_second_window_steers_the_turn_and_both_show_all_of_it(model, visit):
    reply, event = held("First,", " reply")
    model.replies(reply, "Second reply")
    first = visit()
    say(first, "One")
    expect(first.locator(".prose")).to_have_text("First,")
    second = visit(place="threads")
    second.locator(".row").click()
    say(second, "Two")
    expect(first.locator(".waiting")).to_contain_text("Two")
    event.set()

    for page in (first, second):
        expect(page.locator(".said, .prose")).to_have_text(["One", "First, reply", "Two", "Second reply"])
        expect(page.locator(".ending")).to_have_count(1)


def test_show_earlier_in_mid_reply_drops_no_text(project, model, visit):
    project.script("for n in range(100): await axon.request(f'turn {n}', model='mock')")
    project.axon("run", "-s", "main", "--thread", "long")
    reply, event = held("Begun,", " and ended")
    model.replies(reply)
    page = visit(place="threads")
    page.get_by_role("link", name="long").click()
    say(page, "One more")
    expect(page.locator(".prose").last).to_have_text("Begun,")
    page.get_by_role("button", name="Show earlier").click()

    expect(page.locator(".said")).to_have_count(101)
    expect(page.locator(".prose").last).to_have_text("Begun,")
    event.set()
    expect(page.locator(".prose").last).to_have_text("Begun, and ended")
    expect(page.locator(".prose")).to_have_count(101)


def test_a_chat_is_edited_regenerated_renamed_and_deleted(model, visit):
    model.replies("To one", "To two", "To TWO", "Again")
    page = visit()
    talk = page.locator(".said, .prose")
    say(page, "one")
    expect(button(page, "Regenerate")).to_be_visible()
    page.locator("input[type=file]").set_input_files({"name": "a.csv", "mimeType": "text/csv", "buffer": b"x,y"})
    say(page, "two")
    expect(talk).to_have_text(["one", "To one", "two", "To two"])

    button(page, "Edit").last.click()
    page.get_by_label("New text").fill("TWO")
    page.keyboard.press("Enter")
    expect(talk).to_have_text(["one", "To one", "TWO", "To TWO"])
    button(page, "Regenerate").click()
    expect(talk).to_have_text(["one", "To one", "TWO", "Again"])
    assert "x,y" in str(model.said("user")[-1])
    page.get_by_role("link", name="Previous version").click()
    expect(page.locator(".versions")).to_contain_text("2 of 3")

    button(page, "Rename chat").click()
    page.keyboard.type("Numbers\n")
    expect(page.get_by_role("heading", level=1)).to_have_text("Numbers")
    button(page, "Delete chat").click()
    button(page, "Delete").click()
    expect(page.get_by_text("Talk to")).to_be_visible()
    go(page, "threads")
    expect(page.get_by_text("No threads yet")).to_be_visible()


def test_an_edit_takes_back_the_approval_that_the_old_version_waits_for(project, model, visit):
    model.replies(call("send", to="ann"), "Fine")
    page = visit()
    say(page, "Send it")
    expect(button(page, "Approve")).to_be_visible()
    button(page, "Edit").click()
    page.get_by_label("New text").fill("Do not")
    button(page, "Save").click()

    expect(page.locator(".prose")).to_have_text("Fine")
    assert project.json("approvals") == []


def test_a_message_under_an_approval_rejects_it(project, model, visit):
    model.replies(call("send", to="ann"), "Left it")
    page = visit()
    say(page, "Send it")
    expect(button(page, "Approve")).to_be_visible()
    say(page, "No, leave it")

    expect(page.locator(".prose")).to_have_text("Left it")
    assert project.json("approvals") == []


def test_a_draft_follows_its_chat_and_another_window_learns_of_a_new_version_and_a_deletion(model, visit):
    model.replies("First", "Second")
    page = visit()
    say(page, "one")
    expect(button(page, "Regenerate")).to_be_visible()
    other = visit()
    other.goto(page.url)
    other.get_by_label("Message").fill("Elsewhere")
    page.get_by_label("Message").fill("Draft")
    page.locator("input[type=file]").set_input_files({"name": "a.csv", "mimeType": "text/csv", "buffer": b"x,y"})
    button(page, "Regenerate").click()

    expect(page.locator(".prose")).to_have_text("Second")
    expect(page.get_by_label("Message")).to_have_value("Draft")
    expect(button(page, "Remove a.csv")).to_be_visible()
    button(other, "Go to the newest").click()
    expect(other.locator(".prose")).to_have_text("Second")

    button(page, "Delete chat").click()
    button(page, "Delete").click()
    other.get_by_role("link", name="Start a new one").click()
    expect(other.get_by_label("Message")).to_have_value("Elsewhere")
