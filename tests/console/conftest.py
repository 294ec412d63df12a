"""The console's tests run in headless Chromium."""

import re
import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.support.approvals import SEND

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
QUIET = ["--disable-quic", "--disable-background-networking", "--disable-component-update", "--disable-sync"]
expect.set_options(timeout=20_000)


@pytest.fixture(scope="module")
def browser():
    if not CHROMIUM:
        pytest.skip("chromium is not installed")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM, args=QUIET)


@pytest.fixture
def visit(project, browser):
    """Opens the link that `axon dev` prints. The page may fetch nothing from elsewhere, and raise nothing."""
    project.tool(SEND)
    context = browser.new_context()
    faults = []

    def visit(command="dev", place=None):
        server = project.servers[0] if project.servers else project.serve(command)
        page = context.new_page()
        page.on("pageerror", faults.append)
        page.on("dialog", faults.append)
        page.on("console", lambda said: "Content Security" in said.text and faults.append(said.text))
        page.on("request", lambda asked: asked.url.startswith(server.url) or faults.append(asked.url))
        page.goto(re.search(r"console: (\S+)", server.said)[1])
        if place:
            page.get_by_role("link", name=place).click()
        return page

    yield visit
    context.close()
    assert faults == []
