"""A process that carries many scripts on at once, as their operator would: `python -P driver.py PLAN`.

It runs in the project's folder. PLAN is JSON: `scripts` names them, and `attempts` says how many times each may be
started, approved or resumed. How each attempt ended goes to stops.jsonl. It also plays the world that the scripts
wait for: it sends events, answers questions and moves the clock.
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
from axon.core.ids import Clock, now_ms
from axon.runtime.parked import waking
from axon.store import inbox
from axon.store.waiting.due import resolve_due

TERMINATED = 143
DAY = "2031-02-03"  # What comes from outside, as an event or an answer.
WORLD_SECONDS = 0.05
SKIPPED_MS = range(1000, 100_000)  # The clock jumps to a deadline that is this far off.
STOPS = {
    axon.ApprovalRequired: "park",
    axon.BudgetExceeded: "budget",
    axon.ProviderError: "outage",
    Interrupted: "interruption",
    Diverged: "divergence",
}
world_has_ended = asyncio.Event()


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
    while status == "waiting" and not inbox.is_due(project.log, run_id):
        await asyncio.sleep(WORLD_SECONDS)
        if world_has_ended.is_set():
            raise Interrupted("The process is ending.")
    pending = query(
        "SELECT waits.id, payload FROM waits JOIN entries USING (position)"
        " WHERE waits.root_id = ? AND kind = 'approval' AND status = 'pending'",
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


async def play_the_world(project):
    """Resolves each wait that has been pending for a round, by when its run may or may not have parked."""
    from src.lib.world import note

    sql = "SELECT id, kind, name, due_ms, resolution FROM waits WHERE status = 'pending' AND kind != 'approval'"
    while True:
        earlier = set(project.log.query(sql))
        await asyncio.sleep(WORLD_SECONDS)
        for id, kind, name, due_ms, set_aside in earlier:
            if not project.log.query(f"{sql} AND id = ?", id):
                continue
            if name.startswith("outside") and kind == "event":
                await axon.send(name, DAY if set_aside else "no date", key="once")
            elif name.startswith("outside"):
                waking.answer(project, id, DAY, by="ann")
            elif due_ms and (gap_ms := due_ms - now_ms()) in SKIPPED_MS:
                note("clock", "ahead_ms", Clock.ahead_ms + gap_ms)
                Clock.ahead_ms += gap_ms
        resolve_due(project.log)


def classify(error):
    """The kind of stop that an error stands for, or else "crash"."""
    if isinstance(error, axon.Parked) and not error.approvals:
        return "wait"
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
    Clock.ahead_ms = max((ms for _, ms in read_book(Path(), "clock")), default=0)
    async with axon.Project(".") as project:
        project.log.migrate()
        world = asyncio.create_task(play_the_world(project))
        work = asyncio.gather(*(carry_on(project, name, attempts) for name in scripts))
        await asyncio.wait([work, world, asyncio.create_task(terminated.wait())], return_when=asyncio.FIRST_COMPLETED)
        if not world.cancel():
            world.result()
        world_has_ended.set()
    await work
    return TERMINATED if terminated.is_set() else 0


if __name__ == "__main__":
    sys.exit(asyncio.run(main(**json.loads(sys.argv[1]))))
