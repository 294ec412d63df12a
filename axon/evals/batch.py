"""An eval as a run: a batch with one item for each attempt that the log does not have yet."""

from contextlib import suppress
from pathlib import Path

from msgspec.structs import replace

from axon.core.entries import Evaluation, LaunchOptions, Start
from axon.core.errors import Conflict
from axon.core.tracebacks import shorten
from axon.evals.attempt import prepare_attempt
from axon.evals.definition import Definition
from axon.evals.records import Assignment, Plan, plan_of, read_attempts
from axon.evals.report import Report, build_report
from axon.runs.run import Run
from axon.runs.spec import RunSpec
from axon.runtime.api import batch
from axon.runtime.open_project import OpenProject
from axon.runtime.start_turn import models_of


def eval_launch(launch: LaunchOptions, definition: Definition) -> LaunchOptions:
    """The launch options that put the eval's whole tree in eval mode."""
    return replace(launch, evaluation=Evaluation(definition.fakes, has_file=True))


def prepare_eval(project: OpenProject, definition: Definition, plan: Plan) -> RunSpec:
    """An eval as a run to start. Its output is the `Report`."""

    async def cases(assignment: Assignment) -> None:  # The progress bar shows this name.
        attempt = project.start(prepare_attempt(definition, assignment, plan.models[assignment.variant]))
        await attempt.wait()
        if attempt.error:
            raise attempt.error

    async def body(run: Run) -> Report:
        for model in filter(None, plan.models):  # Some are found to be unknown only as their engine starts.
            await models_of(project, project.agents.get(None), model)[0].engine()
        if plan.junit:
            _remove_report(Path(plan.junit))
        finished = {attempt.slot for attempt in read_attempts(run.log, run.id, plan, only_final=True)}
        remaining = [each for each in _assignments(definition, plan) if each.slot not in finished]
        await batch.map(cases, remaining, plan.concurrency, errors="keep")
        return build_report(run.log, plan, read_attempts(run.log, run.id, plan))

    return RunSpec(kind="script", name=f"evals/{plan.name}", body=body, args=plan)


def _remove_report(path: Path) -> None:
    """If this eval stops early, CI must not take the last one's report for its."""
    with suppress(OSError):  # Writing the new one will say what is wrong.
        if path.is_file() and not path.is_symlink():
            path.unlink()


def prepare_resumed_eval(project: OpenProject, start: Start) -> RunSpec:
    plan = plan_of(start)
    assert plan
    definition = Definition(project, plan.name)
    if definition.digest != plan.digest:
        raise Conflict(
            f"{shorten(definition.path)}, its cases or a helper have changed since this eval began, so its scores "
            f"would be a mix. Undo the change, or start again: axon eval {plan.name}"
        )
    return prepare_eval(project, definition, plan)


def _assignments(definition: Definition, plan: Plan) -> list[Assignment]:
    """The models take turns, so that a provider's slow hour, or an early stop, falls on both."""
    return [
        Assignment(case.id, case.key, variant, repeat, case.fields)
        for repeat in range(1, plan.repeat + 1)
        for case in definition.cases
        for variant in range(len(plan.models))
    ]
