"""A large batch survives one mishap after another, through the real command."""

import re
import subprocess
from collections import Counter

from tests.support.processes import wait_until
from tests.support.provider import error

RECORDS = 2000
WIDTH = 16
TOKENS_PER_REQUEST = 15
SETTINGS = """
    tools = []
    params.max_tokens = 20
    policy.allow = ["save"]
"""
TOOL = """
    import os

    @axon.tool(effect="write-external")
    def save(record: int, price: int) -> None:
        file = os.open("saved", os.O_WRONLY | os.O_APPEND)
        os.write(file, f"{record} {price}\\n".encode())
        os.close(file)
"""
SCRIPT = f"""
    import asyncio

    DURABLE = True

    async def main():
        slots = asyncio.Semaphore({WIDTH})

        async def process(record):
            async with slots:
                reply = await axon.request(f"Price record {{record}}", fresh=True)
                price = int(reply.text.split()[-1])
                await save(record, price)
                return price

        return sum(await asyncio.gather(*map(process, range({RECORDS}))))
"""
FIXED_SCRIPT = SCRIPT.replace("split()[-1]", 'split()[-1].replace(",", "")')


def price_of(record):
    """From record 1,700 on, a price has a comma in it, which the script's first version cannot read."""
    return record * 10 // 17


class Pricer:
    """The model. It keeps a list of the records that it has been paid for."""

    def __init__(self):
        self.paid_for = []
        self.down_from = RECORDS

    def __call__(self, body):
        record = int(body["messages"][-1]["content"].split()[-1])
        if record >= self.down_from:
            return error(503)
        self.paid_for.append(record)
        return f"Record {record} costs {price_of(record):,}"


def saved(project):
    return [tuple(map(int, line.split())) for line in (project.root / "saved").read_text().splitlines()]


def finished_requests(project):
    """The records whose reply is in the log."""
    replies = project.sql("SELECT payload FROM entries WHERE type = 'axon:agent:message'")
    return {int(re.search(r"Record (\d+) costs", payload)[1]) for (payload,) in replies}


def carry_on(project, *command):
    """Runs a command. While the run parks on writes that were cut off, it answers by what the file shows."""
    while True:
        process = project.spawn(*command)
        stdout, stderr = process.communicate(timeout=100)
        if process.returncode != 5:
            return subprocess.CompletedProcess(command, process.returncode, stdout, stderr)
        approvals = project.json("approvals")
        written = dict(saved(project))
        done = [approval["id"] for approval in approvals if approval["args"]["record"] in written]
        command = ["approve", *done, "--done"] if done else ["approve", *(approval["id"] for approval in approvals)]


def test_a_batch_survives_a_kill_a_spent_budget_an_outage_and_a_bug_fix(project, model):
    project.settings(SETTINGS)
    project.tool(TOOL)
    project.script(SCRIPT)
    project.write("saved", "")
    model.always = pricer = Pricer()
    stops = []  # At each: the requests that had finished, and how many had been paid for.

    def note_the_stop():
        stops.append((finished_requests(project), len(pricer.paid_for)))

    process = project.spawn("run", "-s", "main", "--max-tokens", 900 * TOKENS_PER_REQUEST)
    wait_until(lambda: len(pricer.paid_for) >= 400, seconds=60)
    process.kill()
    process.wait()
    note_the_stop()
    ((run_id,),) = project.sql("SELECT id FROM runs WHERE parent_id IS NULL")

    spent = carry_on(project, "resume", run_id)
    assert spent.returncode == 4, spent.stderr
    note_the_stop()

    pricer.down_from = 1300
    outage = carry_on(project, "resume", run_id, "--max-tokens", 10 * RECORDS * TOKENS_PER_REQUEST)
    assert outage.returncode == 3, outage.stderr
    note_the_stop()

    pricer.down_from = RECORDS
    bug = carry_on(project, "resume", run_id)
    assert bug.returncode == 1, bug.stderr
    assert "invalid literal for int()" in bug.stderr
    note_the_stop()

    project.script(FIXED_SCRIPT)
    fixed = carry_on(project, "resume", run_id)
    assert fixed.returncode == 0, fixed.stderr

    assert int(fixed.stdout) == sum(map(price_of, range(RECORDS)))
    assert sorted(saved(project)) == [(record, price_of(record)) for record in range(RECORDS)]
    for finished, paid in stops:
        assert not finished.intersection(pricer.paid_for[paid:])
    # Only a request that was in flight at a stop may have been made again.
    repeats = Counter(pricer.paid_for) - Counter(range(RECORDS))
    assert repeats.total() <= WIDTH * len(stops)
    project.axon("verify")
