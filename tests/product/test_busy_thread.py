"""Two servers get random messages, steers, cancels, decisions, forks, deletes and kills for one chat.

AXON_BUSY_THREAD_TRIALS says how many trials to make, and AXON_BUSY_THREAD_SEED is the seed of the first. A seed fixes
what is done, but not the moment in a turn at which it arrives.
"""

import os
import random
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from itertools import count

import pytest

from tests.support.approvals import SEND
from tests.support.processes import wait_until
from tests.support.provider import call, chat_response
from tests.support.server import AUTH, bearer

TRIALS = int(os.environ.get("AXON_BUSY_THREAD_TRIALS", 1))
SEED = int(os.environ.get("AXON_BUSY_THREAD_SEED", 0))
ACTIONS = 70
MAX_KILLS = 2  # Each costs the start of a server.
CHAT = "t"
ANN = bearer("user-ann")
SETTINGS = """
    policy.confirm = ["refund"]
    server.max_runs_each = 100
"""
TOOLS = """
    import asyncio

    async def work(seconds: float):
        await asyncio.sleep(seconds)

    @axon.tool(effect="write-external")
    def refund(dollars: int): ...
"""


@dataclass
class Thread:
    """What a thread should come to hold: the messages that a fork has copied, and then those that it has accepted."""

    address: str  # Its id, or the chat's name while it is the newest version.
    messages: list[str] = field(default_factory=list)
    is_in_chat: bool = True
    is_deleted: bool = False
    sent_during_deletion: str | None = None
    read_when_replaced: int | None = None  # A new version withdraws the messages that still wait in this one.

    def allows(self, history):
        """Whether the model may be sent that. A message during a deletion may follow some that it has withdrawn."""
        if history[-1] == self.sent_during_deletion:
            history = history[:-1]
        read, later = history[: self.read_when_replaced], iter(self.messages[self.read_when_replaced :])
        return read == self.messages[: len(read)] and all(text in later for text in history[len(read) :])


class Trial:
    """One user's chat and two servers. Each action is a method, with its weight in `actions`."""

    def __init__(self, project, seed):
        self.project = project
        self.newest = Thread(CHAT)
        self.threads = [self.newest]
        self._numbers = count()
        self._random = random.Random(seed)
        self._model_random = random.Random(seed)
        self._servers = [project.serve(), project.serve()]
        self._kills = 0
        self.actions = {
            self.queue: 10,
            self.steer: 16,
            self.cancel: 4,
            self.decide: 10,
            self.pause: 10,
            self.fork: 4,
            self.delete: 1,
            self.kill: 2,
        }
        project.model.always = self._reply

    def _reply(self, body):
        choose = self._model_random.choice
        seconds = choose([0.0, 0.01, 0.05])
        work = call("work", seconds=seconds)
        send = call("send", to="ann")
        refund = call("refund", dollars=5)
        with_calls = [[work], ["One moment.", work, work], [send], [refund], [work, refund], [refund, send]]
        response = chat_response(choose([["It is done."]] * 7 + with_calls), 0)
        response.parts.insert(1, seconds)  # A cancel in this pause leaves a partial reply.
        return response

    @property
    def server(self):
        return self._random.choice(self._servers)

    def act(self):
        (action,) = self._random.choices(list(self.actions), list(self.actions.values()))
        action()

    # The actions

    def queue(self):
        self.send(self.newest, "queue", refusals=[409])

    def steer(self):
        self.send(self.newest, "steer")

    def send(self, thread, on_busy, refusals=()):
        """Returns the text. It counts as accepted unless the answer is one of `refusals`."""
        text = f"Message {next(self._numbers)} to {on_busy}."
        body = {"message": text, "thread": thread.address, "on_busy": on_busy}
        with self.server.stream("POST", "/api/chat", json=body, headers=ANN) as response:
            assert response.status_code in (200, *refusals), response.read()
            if response.status_code == 200:
                thread.messages.append(text)
        return text

    def cancel(self):
        """Cancels the latest turn. To cancel a message that waits would withdraw it."""
        server = self.server
        sql = "SELECT run_id FROM entries WHERE type = 'user:message' ORDER BY position DESC LIMIT 1"
        for (run_id,) in self.project.sql(sql):
            assert server.post(f"/_axon/runs/{run_id}/cancel").status_code in (200, 409)

    def decide(self):
        """The user decides what she may, or else the operator decides everything."""
        server = self.server
        verdict = self._random.choice(["approve", "reject"])
        headers = self._random.choice([ANN, None])
        for approval in server.get("/_axon/approvals", headers=headers).json()["items"]:
            path = f"/_axon/approvals/{approval['id']}/{verdict}"
            response = server.post(path, json={"wait": False}, headers=headers)
            assert response.status_code in (200, 202, 409), response.text

    def pause(self):
        """Lets the thread get a little further, if it has anything to do."""
        entries = len(self.project.types()) + self._random.randint(1, 10)
        wait_until(lambda: len(self.project.types()) >= entries or self._is_at_rest())

    def fork(self):
        """Forks the chat whole or before a message, as its next version or as a thread apart."""
        is_version, is_whole = self._random.choices([True, False], k=2)
        share_kept = self._random.random()
        server = self.server
        source = self.newest
        if not source.messages:
            return
        source_id, said = self._read(server, CHAT)
        kept = len(said) if is_whole else int(share_kept * len(said))
        body = {"before": said[kept]["id"] if kept < len(said) else None, "version": is_version}
        response = server.post(f"/_axon/threads/{CHAT}/fork", json=body, headers=ANN)
        assert response.status_code == 200, response.text

        fork_id, copies = self._read(server, response.json()["id"])
        assert len(copies) == kept if body["before"] else len(copies) >= kept
        fork = Thread(fork_id, source.messages[: len(copies)], is_in_chat=is_version)
        self.threads.append(fork)
        if is_version:
            source.address = source_id
            source.read_when_replaced = len(copies) if is_whole else len(said)
            fork.address = CHAT
            self.newest = fork

    def _read(self, server, address):
        """A thread's id, and the entries of the user's messages."""
        page = server.get(f"/_axon/threads/{address}", params={"limit": 1000}, headers=ANN).json()
        return page["thread"]["id"], [entry for entry in page["entries"] if entry["type"] == "user:message"]

    def delete(self):
        """Deletes the chat while a steer is on its way, which goes with it, is refused or starts the chat anew."""
        server = self.server
        old = self.newest
        if not old.messages:
            return
        with ThreadPoolExecutor() as pool:
            deleting = pool.submit(server.delete, f"/_axon/threads/{CHAT}", headers=ANN)
            text = old.sent_during_deletion = self.send(old, "steer", refusals=[404])
        assert deleting.result().status_code == 200, deleting.result().text
        for thread in self.threads:
            thread.is_deleted = thread.is_in_chat
        self.newest = Thread(CHAT, [text] if self.is_stored(text) else [])
        self.threads.append(self.newest)

    def kill(self):
        if self._kills == MAX_KILLS:
            return
        self._kills += 1
        server = self.server
        server.process.kill()
        server.process.wait()
        self._servers[self._servers.index(server)] = self.project.serve()

    # The end

    def drop_withdrawn(self, thread):
        """Takes out of a replaced version the messages that waited there, and that no turn has read since."""
        if thread.read_when_replaced is None:
            return
        read = [entry["payload"]["content"] for entry in self._read(self.server, thread.address)[1]]
        withdrawn = [text for text in thread.messages[thread.read_when_replaced :] if text not in read]
        thread.messages = [text for text in thread.messages if text not in withdrawn]

    def is_stored(self, text):
        return any(text in payload for (payload,) in self.project.sql("SELECT payload FROM entries"))

    def _count_runs(self, condition):
        return self.project.sql(f"SELECT count(*) FROM runs WHERE {condition}")[0][0]

    def _is_at_rest(self):
        return not self._count_runs("status = 'running'") or self._count_runs("status = 'awaiting_approval'")

    def settle(self):
        """Decides whatever is asked, until the servers have carried every run to its end."""

        def is_settled():
            self.decide()
            return not self._count_runs("ended_ms IS NULL") and not self.project.sql("SELECT id FROM inbox")

        wait_until(is_settled)


@pytest.mark.stores
@pytest.mark.parametrize("seed", range(SEED, SEED + TRIALS))
def test_every_accepted_message_reaches_the_model_once_and_in_order(project, model, seed):
    project.settings(SETTINGS)
    project.write("server/auth.py", AUTH)
    project.tool(SEND, "mail")
    project.tool(TOOLS)
    trial = Trial(project, seed)

    for _ in range(ACTIONS):
        trial.act()
    trial.settle()
    kept = [thread for thread in trial.threads if not thread.is_deleted]
    for thread in kept:  # A fork may not have asked the model yet, nor a turn that was stopped.
        trial.drop_withdrawn(thread)
        trial.send(thread, "queue")
    trial.settle()

    histories = [model.said("user", number) for number in range(len(model.requests))]
    for thread in kept:
        assert thread.messages in histories
    for history in histories:
        assert any(thread.allows(history) for thread in trial.threads), history
    sent = {text for thread in trial.threads for text in thread.messages}
    assert set(filter(trial.is_stored, sent)) == {text for thread in kept for text in thread.messages}
    assert not any("Traceback" in server.said for server in project.servers)
    project.axon("verify")
