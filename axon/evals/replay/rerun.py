"""Runs one past run again.

The replay is a root run of its own, beside the batch that starts it. So it has the original's principal, context and
input, and is deleted with the original, and none of its text is in the batch.
"""

from collections.abc import Callable
from contextvars import Context

from msgspec import UNSET
from msgspec.structs import replace

from axon.core.entries import Charged, Entry, Evaluation, Forked, LaunchOptions, Start, UserMessage
from axon.core.errors import AxonError, BudgetExceeded, StoreError
from axon.core.ids import root_of
from axon.evals.replay.past import PastRun
from axon.runs.durable.records import SavedRun
from axon.runs.eval_mode.case import Case, current_case
from axon.runs.eval_mode.recording import Recording
from axon.runs.run import Run
from axon.runs.spec import RunSpec
from axon.runs.stream import drain
from axon.runtime.open_project import OpenProject
from axon.runtime.start_context import Identity, StartContext, current_identity
from axon.runtime.start_script import prepare_resumed_script
from axon.runtime.start_turn import prepare_resumed_turn
from axon.store import evals, forks, queries
from axon.store.log import Thread


class Rerun:
    """The replay of one past run, for the eval `batch`."""

    def __init__(self, project: OpenProject, batch: Run, past: PastRun, *, run_code: bool) -> None:
        self._project = project
        self._batch = batch
        self._past = past
        self._principal = queries.run(project.log, past.id).principal
        self.recording = Recording(past.entries)
        original = project.relocate_launch(_original_launch(project, past.id))
        self._context = original.context
        self._launch = replace(
            batch.tree.launch,
            cwd=original.cwd,
            workdir=original.workdir,
            agents=original.agents or project.launch.agents,
            stdin=original.stdin or "",
            about=past.id,
            evaluation=Evaluation(part_of=batch.id, runs_plain_scripts=run_code),
        )

    async def replay(self) -> Run:
        """The replay, once it has ended in any way."""
        case = Case(self._past.id, recording=self.recording)
        return await self._run_apart(self._prepare, self._launch, case, self._copy_threads())

    async def run_beside(self, spec: RunSpec) -> Run:
        """Runs other work that quotes the original, such as its judging, so that it is deleted with it too."""
        launch = replace(self._launch, model=None, workdir=None)
        return await self._run_apart(lambda: spec, launch, Case(self._past.id), thread=None)

    async def _run_apart(
        self, prepare: Callable[[], RunSpec], launch: LaunchOptions, case: Case, thread: Thread | None
    ) -> Run:
        """Runs a root run on the batch's budget. It raises only what must end the whole batch."""

        def start() -> Run:
            current_identity.set(Identity(principal=self._principal, context=self._context))
            current_case.set(case)
            spec = replace(prepare(), resumable=False)  # A resume would lack the recording.
            return self._project.supervisor.start_root(spec, launch, StartContext(thread=thread, unlimited=True))

        batch = self._batch
        run = Context().run(start)
        run.budgets = (*batch.budgets, *run.budgets)
        run.tree.skips_long_sleeps = not self.recording.has_unfinished_sleep  # Such a one must lose its race again.
        try:
            await drain(run)
        except Exception as error:
            is_batchs_budget = isinstance(error, BudgetExceeded) and error.run_id == batch.id
            if is_batchs_budget or isinstance(error, StoreError):
                raise
        finally:
            batch.usage += run.usage
            batch.emit(Charged(run.id, run.usage))
        for budget in batch.budgets:  # A script may have caught the error, and its output is then no fair one.
            budget.check()
        return run

    def _prepare(self) -> RunSpec:
        """A run that can no longer start, as when its arguments no longer fit, fails in a run of its own."""
        start = self._past.start
        try:
            if start.kind == "script":
                return prepare_resumed_script(self._project, start)
            return self._prepare_turn(start)
        except AxonError as error:
            return _failing(start, error)

    def _prepare_turn(self, start: Start) -> RunSpec:
        entry = self._past.message
        assert entry and isinstance(entry.payload, UserMessage)
        options = dict(start.args or {})
        if self._launch.model:
            options.pop("model", None)
        saved = SavedRun(start=replace(start, args=options), messages=[replace(entry.payload, sent_by=UNSET)])
        return prepare_resumed_turn(self._project, saved, self._launch, is_screened=True)

    def _copy_threads(self) -> Thread:
        """Copies each thread that the run went on with, as it then was. It returns the one for the replay itself."""
        log = self._project.log
        recording = self.recording
        for entry in self._first_messages():
            row = queries.thread(log, entry.thread_id)
            assert row
            copy = log.thread(self._principal)
            if evals.has_message_before(log, row.id, entry.time.seq):
                launch = LaunchOptions(about=self._past.id, evaluation=self._launch.evaluation)
                forks.write_fork(log, copy, Forked(row.id, entry.id), entry.time.seq, lambda _: False, launch)
            recording.threads.update(dict.fromkeys(filter(None, (row.id, row.name)), copy))
        return recording.threads.get(self._past.thread_id) or log.thread(self._principal)

    def _first_messages(self) -> list[Entry]:
        """The entry with which the run first spoke in each of its threads."""
        if self._past.start.kind == "turn":
            assert self._past.message
            return [self._past.message]
        messages = (entry for entry in reversed(self._past.entries) if isinstance(entry.payload, UserMessage))
        return list({entry.thread_id: entry for entry in messages}.values())


def _original_launch(project: OpenProject, run_id: str) -> LaunchOptions:
    first, _ = next(project.log.read_tree_after(root_of(run_id), 0, reveal=True))
    assert isinstance(first.payload, Start) and first.payload.launch
    return first.payload.launch


def _failing(start: Start, error: AxonError) -> RunSpec:
    async def fail(run: Run) -> None:
        raise error

    return RunSpec(kind=start.kind, name=start.name, body=fail)
