"""Two servers get random messages, steers, cancels, decisions and kills for one thread, and no message is lost.

AXON_BUSY_THREAD_TRIALS says how many trials to make, and AXON_BUSY_THREAD_SEED is the seed of the first. A seed fixes
what is done, but not the moment in a turn at which it arrives.
"""

import os
import random
from itertools import pairwise

import pytest

from tests.support.approvals import SEND
from tests.support.processes import wait_until
from tests.support.provider import call, chat_response

TRIALS = int(os.environ.get("AXON_BUSY_THREAD_TRIALS", 1))
SEED = int(os.environ.get("AXON_BUSY_THREAD_SEED", 0))
ACTIONS = 60
MAX_KILLS = 2  # Each costs the start of a server.
WORK = """
    import asyncio

    async def work(seconds: float):
        await asyncio.sleep(seconds)
"""


class Trial:
    """One thread and two servers. Each action is a method, with its weight in `actions`."""

    def __init__(self, project, seed):
        self.project = project
        self.thread = "t"
        self.accepted = []
        self._random = random.Random(seed)
        self._model_random = random.Random(seed)
        self._servers = [project.serve(), project.serve()]
        self._kills = 0
        self.actions = {self.queue: 5, self.steer: 8, self.cancel: 2, self.decide: 5, self.pause: 5, self.kill: 1}
        project.model.always = self._reply

    def _reply(self, body):
        choose = self._model_random.choice
        seconds = choose([0.0, 0.01, 0.05])
        work = call("work", seconds=seconds)
        send = call("send", to="ann")
        response = chat_response(choose([["Done"]] * 5 + [[work], [work, work], [send], [work, send]]), 0)
        response.parts.insert(1, seconds)
        return response

    @property
    def server(self):
        return self._random.choice(self._servers)

    def act(self):
        (action,) = self._random.choices(list(self.actions), list(self.actions.values()))
        action()

    # The actions

    def queue(self):
        self._send("queue")

    def steer(self):
        self._send("steer")

    def _send(self, on_busy):
        text = f"Message {len(self.accepted)} to {on_busy}"
        body = {"message": text, "thread": self.thread, "on_busy": on_busy}
        with self.server.stream("POST", "/api/chat", json=body) as response:
            assert response.status_code in ((200, 409) if on_busy == "queue" else (200,)), response.read()
            if response.status_code == 200:
                self.accepted.append(text)

    def cancel(self):
        """Cancels the latest turn. To cancel a message that waits would withdraw it."""
        server = self.server
        sql = "SELECT run_id FROM entries WHERE type = 'user:message' ORDER BY position DESC LIMIT 1"
        for (run_id,) in self.project.sql(sql):
            assert server.post(f"/_axon/runs/{run_id}/cancel").status_code in (200, 409)

    def decide(self):
        server = self.server
        verdict = self._random.choice(["approve", "reject"])
        for approval in server.get("/_axon/approvals").json()["items"]:
            response = server.post(f"/_axon/approvals/{approval['id']}/{verdict}", json={"wait": False})
            assert response.status_code in (200, 202, 409), response.text

    def pause(self):
        """Lets the thread get a little further, if it has anything to do."""
        entries = len(self.project.types()) + self._random.randint(1, 10)
        wait_until(lambda: len(self.project.types()) >= entries or self._is_at_rest())

    def kill(self):
        if self._kills == MAX_KILLS:
            return
        self._kills += 1
        server = self.server
        server.process.kill()
        server.process.wait()
        self._servers[self._servers.index(server)] = self.project.serve()

    # The end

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
    project.tool(SEND, "mail")
    project.tool(WORK)
    trial = Trial(project, seed)

    for _ in range(ACTIONS):
        trial.act()
    trial.settle()
    trial.queue()  # The last turn may have been stopped before it asked the model.
    trial.settle()

    histories = sorted((model.said("user", number) for number in range(len(model.requests))), key=len)
    assert histories[-1] == trial.accepted
    assert all(later[: len(earlier)] == earlier for earlier, later in pairwise(histories))
    assert not any("Traceback" in server.said for server in project.servers)
    project.axon("verify")
