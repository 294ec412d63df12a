"""Announces that an approval or a question waits, by running the project's notify script."""

import sys
from contextvars import Context

from msgspec.structs import replace

from axon.core.entries import WaitSummary
from axon.core.errors import AxonError, BudgetExceeded
from axon.core.ids import OPERATOR
from axon.core.settings import Budget
from axon.core.terminal import escape_controls
from axon.core.tracebacks import with_location
from axon.runs.run import Run
from axon.runtime.open_project import OpenProject
from axon.runtime.start_context import Identity, StartContext, current_identity
from axon.runtime.start_script import prepare_script
from axon.store.log import Log
from axon.store.waiting import approvals, questions

NOTIFY_SECONDS = 60


def notify(project: OpenProject, run: Run, wait: WaitSummary) -> None:
    """Runs the notify script on its own, outside the run's thread, budget and policy layers."""
    settings = project.settings
    name = settings.approvals.notify if wait.kind == "approval" else settings.questions.notify
    if name is None or (run.root.kind, run.root.name) == ("script", name):
        return
    offered = {"run_id": run.root.id, "principal": run.thread.principal, **_details(project.log, wait)}
    is_for_user = offered.get("decider") == "principal" and run.thread.principal != OPERATOR
    try:
        Context().run(_start_notify_script, project, name, offered, run, is_for_user=is_for_user)
    except AxonError as error:
        _report_notify_failure(project, error)


def _details(log: Log, wait: WaitSummary) -> dict[str, object]:
    """They come from the log, where secrets are masked."""
    if wait.kind == "approval":
        approval = approvals.get(log, wait.id)
        return {"approval_id": wait.id, "tool": approval.tool, "args": approval.args, "decider": approval.decider}
    question = questions.get(log, wait.id)
    return {
        "question_id": wait.id,
        "script": question.script,
        "message": question.message,
        "options": list(question.options),
        "schema": question.schema,
    }


def _start_notify_script(
    project: OpenProject, name: str, offered: dict[str, object], waiting: Run, *, is_for_user: bool
) -> None:
    """It is the operator's run, with the context of the run that waits.

    What a user is to confirm goes only to a script that can tell it from what waits for the operator.
    """
    current_identity.set(Identity(context=waiting.tree.launch.context))
    declared = project.scripts.parameters(project.scripts.get(name)).named
    if is_for_user and "decider" not in declared:
        return
    spec = prepare_script(project, name, {key: value for key, value in offered.items() if key in declared}, None)
    launch = replace(project.launch, limits=Budget(max_seconds=NOTIFY_SECONDS), about=waiting.id)
    run = project.start(spec, StartContext(launch=launch, unlimited=True))
    project.background_runs.add(run.done)

    def on_done(_: object) -> None:
        project.background_runs.discard(run.done)
        if isinstance(run.stop_reason, BudgetExceeded):
            message = f"It was stopped after {NOTIFY_SECONDS} s, which is all that it may take. Make it do less."
            _report_notify_failure(project, AxonError(message))
        elif run.error:
            _report_notify_failure(project, run.error)

    run.done.add_done_callback(on_done)


def _report_notify_failure(project: OpenProject, error: BaseException) -> None:
    message = f"axon: The notify script failed: {with_location(error)}\n"
    sys.stderr.write(escape_controls(project.secrets.redact(message)))
