"""A process that carries many scripts on at once, as their operator would: `python -P driver.py PLAN`.

It runs in the project's folder. PLAN is JSON: `scripts` names them, and `attempts` says how many times each may be
started, approved or resumed. How each attempt ended goes to stops.jsonl.
"""

import asyncio
import json
import signal
import sqlite3
import sys
import traceback
from contextlib import closing
from pathlib import Path

import axon
from axon.core.errors import Diverged, Interrupted

TERMINATED = 143
STOPS = {
    axon.ApprovalRequired: "park",
    axon.BudgetExceeded: "budget",
    axon.ProviderError: "outage",
    Interrupted: "interruption",
    Diverged: "divergence",
}


def read_book(root, book):
    """The labels and values that the scripts have noted in one file."""
    path = root / f"{book}.jsonl"
    return [json.loads(line) for line in path.read_text().splitlines()] if path.exists() else []


def query(sql, *values):
    with closing(sqlite3.connect(".agent/axon.db")) as db:
        return db.execute(sql, values).fetchall()


async def attempt(project, name):
    """Takes a script's run as far as its next stop."""
    runs = query("SELECT id, status FROM runs WHERE parent_id IS NULL AND name = ?", name)
    if not runs:
        return await axon.scripts.request(name)
    ((run_id, status),) = runs
    if status == "succeeded":
        return None
    pending = query(
        "SELECT waits.id, payload FROM waits JOIN entries USING (position)"
        " WHERE waits.root_id = ? AND status = 'pending'",
        run_id,
    )
    if status != "awaiting_approval" or not pending:
        return await project.resume(run_id)
    approval_id, payload = pending[0]
    request = json.loads(payload)
    took_effect = [request["args"]["label"], None] in read_book(Path(), "effects")
    # A repeat that is not announced as one is approved, so that it shows as a second effect.
    if request.get("repeat") and took_effect:
        return await project.approve(approval_id, done=True)
    return await project.approve(approval_id)


def classify(error):
    """The kind of stop that an error stands for, or else "crash"."""
    if isinstance(error, ExceptionGroup):
        return classify(error.exceptions[0])
    return next((stop for kind, stop in STOPS.items() if isinstance(error, kind)), "crash")


async def carry_on(project, name, attempts):
    from src.lib.world import note

    for _ in range(attempts):
        try:
            await attempt(project, name)
        except Exception as error:
            stop = classify(error)
            detail = "".join(traceback.format_exception(error)) if stop == "crash" else str(error)
            note("stops", name, [stop, detail])
            if stop in ("crash", "divergence", "interruption"):
                return
        else:
            note("stops", name, ["end", ""])
            return


async def main(scripts, attempts):
    """Returns the exit code. SIGTERM closes the project, which interrupts its runs."""
    terminated = asyncio.Event()
    asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, terminated.set)
    async with axon.Project(".") as project:
        project.log.migrate()
        work = asyncio.gather(*(carry_on(project, name, attempts) for name in scripts))
        await asyncio.wait([work, asyncio.create_task(terminated.wait())], return_when=asyncio.FIRST_COMPLETED)
    await work
    return TERMINATED if terminated.is_set() else 0


if __name__ == "__main__":
    sys.exit(asyncio.run(main(**json.loads(sys.argv[1]))))
