"""The batch of replays: a run with one item for each past run that its log does not show as replayed yet."""

import msgspec

from axon.core.entries import LaunchOptions, Replayed, Start
from axon.evals.judge import prepare_judgement
from axon.evals.replay.past import Outcome, PastRun
from axon.evals.replay.plan import ReplayPlan, check_plan
from axon.evals.replay.rerun import Rerun
from axon.runs.run import Run
from axon.runs.spec import RunSpec
from axon.runtime.api import batch
from axon.runtime.open_project import OpenProject
from axon.store.log import Log


def prepare_replays(project: OpenProject, plan: ReplayPlan, launch: LaunchOptions) -> RunSpec:
    """The batch as a run to start. It has no output: its report is made from the runs that are still in the log."""
    check_plan(project, plan, launch)
    body = _Replays(project, plan)
    return RunSpec(kind="script", name=f"replay {plan.name}", body=body, args=plan)


def prepare_resumed_replays(project: OpenProject, start: Start, launch: LaunchOptions) -> RunSpec:
    return prepare_replays(project, msgspec.convert(start.args, ReplayPlan), launch)


def read_replays(log: Log, batch_id: str) -> tuple[ReplayPlan, dict[str, Replayed]]:
    """A batch's plan, and what it has replayed so far, by the id of the original."""
    log.flush()
    start, *rest = (entry.payload for entry in log.read_tree(batch_id))
    assert isinstance(start, Start)
    replayed = {each.original_id: each for each in rest if isinstance(each, Replayed)}
    return msgspec.convert(start.args, ReplayPlan), replayed


class _Replays:
    """What the batch's run does."""

    def __init__(self, project: OpenProject, plan: ReplayPlan) -> None:
        self._project = project
        self._plan = plan

    async def __call__(self, run: Run) -> None:
        async def replays(run_id: str) -> None:  # The progress bar shows this name.
            await self._replay(run, run_id)

        _, finished = read_replays(run.log, run.id)
        await batch.map(replays, [id for id in self._plan.runs if id not in finished], self._plan.concurrency)

    async def _replay(self, run: Run, run_id: str) -> None:
        past = PastRun.read(run.log, run_id, reveal=True)
        if past is None:
            return
        rerun = Rerun(self._project, run, past, run_code=self._plan.run_code)
        replay = await rerun.replay()
        judging = _Judging(self._project, rerun, self._plan.judge) if self._plan.judge else None
        before, after = await judging.judge_both(run_id, replay.id) if judging else (None, None)
        run.emit(
            Replayed(
                original_id=run_id,
                replay_id=replay.id,
                usage_before=rerun.recording.comparable_usage(),
                omitted=rerun.recording.omitted_writes(),
                passed_before=before,
                passed_after=after,
                failed_judge_id=judging.failed_run_id if judging else None,
            )
        )


class _Judging:
    """Applies a rubric to one past run and to its replay."""

    def __init__(self, project: OpenProject, rerun: Rerun, rubric: str) -> None:
        self._project = project
        self._rerun = rerun
        self._rubric = rubric
        self.failed_run_id: str | None = None  # A turn of the judge's that gave no verdict.

    async def judge_both(self, original_id: str, replay_id: str) -> list[bool | None]:
        """The verdicts on the old output and the new. The same text is judged once, so that it cannot get two."""
        verdicts: dict[str, bool | None] = {}
        texts = []
        for id in (original_id, replay_id):
            judged = PastRun.read(self._project.log, id)
            if judged is None:  # It has been deleted meanwhile, and must not be quoted again.
                return [None, None]
            if judged.met_outage:  # That says nothing of the prompt or the model.
                return [None, None]
            outcome = judged.outcome
            texts.append(outcome.text)
            if outcome.text not in verdicts:
                verdicts[outcome.text] = await self._judge(outcome)
        return [verdicts[text] for text in texts]

    async def _judge(self, outcome: Outcome) -> bool | None:
        """A run that failed does not pass. None means that the judge has given no verdict that can be read."""
        if outcome.error is not None:
            return False
        turn = await self._rerun.run_beside(prepare_judgement(self._project, self._rubric, outcome.text))
        if turn.error:
            self.failed_run_id = turn.id
            return None
        return bool(turn.value.passed)
