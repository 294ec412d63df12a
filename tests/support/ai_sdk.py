"""Chat pages that run on the real AI SDK, all in one Node process."""

import json
import subprocess
from pathlib import Path

from tests.support.paths import PROGRAMS, REPOSITORY
from tests.support.processes import wait_until

MODULES = PROGRAMS.parent
VERSIONS = (6, 7)
IS_INSTALLED = all((MODULES / f"ai{version}").exists() for version in VERSIONS)


class Browser(subprocess.Popen):
    """The Node process."""

    def __init__(self):
        command = ["node", Path(__file__).with_suffix(".mjs"), MODULES, REPOSITORY / "docs/use-chat.md"]
        super().__init__(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)

    def ask(self, **command):
        print(json.dumps(command), file=self.stdin, flush=True)
        answer = json.loads(self.stdout.readline())
        assert "failure" not in answer, answer["failure"]
        return answer["value"]


class Page:
    """One page with a chat: the manual's or, with `stock`, one that has nothing but a token."""

    def __init__(self, browser, version, api, id, token="user-ann", *, stock=False):
        self.version = version
        self.id = id
        self._browser = browser
        self._options = {"version": version, "api": api, "id": id, "token": token, "stock": stock}
        self._number = browser.ask(**self._options)

    def do(self, method, argument=None, *, wait=True):
        """Calls a method of the chat, or a function of the manual's example."""
        state = self._browser.ask(page=self._number, method=method, argument=argument, wait=wait)
        self.status = state["status"]
        self.error = state["error"]
        self.messages = state["messages"]
        return self

    def send(self, text, *, wait=True, **fields):
        return self.do("sendMessage", {"text": text, **fields}, wait=wait)

    def answer(self, part, *, approved, **fields):
        self.do("addToolApprovalResponse", {"id": part["approval"]["id"], "approved": approved, **fields})
        return self.until(lambda: self.status in ("ready", "error"))

    def until(self, condition):
        wait_until(lambda: self.do("look") and condition())
        return self

    def reloaded(self, *, wait=True):
        """The same chat in a new page. The SDK checks the messages that were loaded."""
        page = Page(self._browser, **self._options).do("refresh", wait=wait)
        return page.do("validate") if wait and page.messages else page

    @property
    def texts(self):
        """The text of each message."""
        return ["|".join(part["text"] for part in each["parts"] if part["type"] == "text") for each in self.messages]

    @property
    def calls(self):
        return [part for message in self.messages for part in message["parts"] if part["type"].startswith("tool-")]

    @property
    def states(self):
        return [part["state"] for part in self.calls]

    @property
    def run_status(self):
        return self.messages[-1]["metadata"]["status"]
