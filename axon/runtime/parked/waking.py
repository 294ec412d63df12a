"""Answering a question, and carrying on a run that has been sent an event or an answer."""

import asyncio
from typing import Any

from axon.core.ids import root_of
from axon.runs.run import BaseRun
from axon.runtime.open_project import OpenProject
from axon.runtime.parked.answers import checked_answer
from axon.runtime.resume import ResumeOptions
from axon.runtime.start_context import StartContext
from axon.runtime.unattended.due import resume_if_due
from axon.store import inbox
from axon.store.waiting import questions
from axon.store.waiting.due import resolve_due

POLL_SECONDS = 0.02
PATIENCE_SECONDS = 10  # For a process that has the run, and neither acts on the message nor lets the run go.


def answer(project: OpenProject, id: str, value: Any, *, by: str) -> str:
    """Records the answer to a question, and returns the id of the root run that is to have it."""
    log = project.log
    resolve_due(log)
    project.supervisor.status(questions.get(log, id).run_id)  # A question may have ended with its process.
    question = questions.get_pending(log, id)
    questions.answer(log, checked_answer(question, value, by=by))
    return root_of(question.run_id)


async def carry_on(project: OpenProject, root_id: str, context: StartContext) -> BaseRun | None:
    """Resumes a run that has a message, unless another process acts on that. That one may be about to park the run."""
    options = ResumeOptions(context=context)
    deadline = project.loop.time() + PATIENCE_SECONDS
    while inbox.has_resolution(project.log, root_id) and project.loop.time() < deadline:
        status = project.supervisor.status(root_id)
        if run := resume_if_due(project, root_id, options):
            return run
        if status in ("failed", "queued"):  # It takes `axon resume`, or a worker.
            break
        await asyncio.sleep(POLL_SECONDS)
    return None
