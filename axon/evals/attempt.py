"""One attempt at a case, as a run of its own: it calls the eval's `run`, and then its scorers."""

import inspect
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from copy import deepcopy
from decimal import Decimal
from numbers import Real

from axon.core.entries import Entry
from axon.core.errors import BudgetExceeded, ConfigError, ProviderError, clip
from axon.core.json import to_jsonable
from axon.core.tracebacks import with_location
from axon.evals import sandbox
from axon.evals.definition import Definition, Scorer
from axon.evals.records import Assignment, Score, Scored, models_that_replied
from axon.runs.patches.tasks import TaskExit
from axon.runs.run import Run
from axon.runs.spec import RunSpec
from axon.runs.stream import Result
from axon.runtime.api.step import call_step

_LARGEST_SCORE = 1e100  # Sums of squares stay finite.
_LONGEST_PROBLEM = 500


def prepare_attempt(definition: Definition, assignment: Assignment, model: str | None) -> RunSpec:
    """A resume never carries it on. It makes a new attempt, so the eval's own code need not be durable."""

    async def body(run: Run) -> Scored:
        stored: list[Entry] = []
        run.listeners.append(lambda entry, position, _: stored.append(entry) if position else None)
        began = run.loop.time()
        with sandbox.case(run.id), _exit_as_error("run"):
            output = await call_step("run", definition.run, [deepcopy(assignment.case)], {})
        duration_ms = round((run.loop.time() - began) * 1000)
        usage = run.usage
        answered_by = models_that_replied(stored)
        stored_output = to_jsonable(output, labels=True)
        offered = {"case": assignment.case, "output": output}
        if any(scorer.needs_result for scorer in definition.scorers.values()):
            offered["result"] = _result_so_far(run, _copy(output), stored)
        with sandbox.case(run.id):
            scores, problems = await _score(run, definition.scorers, offered)
        for budget in run.budgets:  # Code that caught the end of the eval's budget has not given its true output.
            budget.check()
        return Scored(stored_output, scores, problems, usage, duration_ms, answered_by)

    name = f"case {clip(assignment.id, 80)}"
    return RunSpec(kind="script", name=name, body=body, args=assignment, model=model, resumable=False)


@contextmanager
def _exit_as_error(function: str) -> Iterator[None]:
    """Has `sys.exit` fail one case, and not end the eval."""
    try:
        yield
    except (SystemExit, TaskExit) as exit:
        raise ConfigError(f"{function} called sys.exit({exit.code!r}). Return a value, or raise an error.") from None


def _copy(output: object) -> object:
    """A scorer may change its output, as by sorting it. One that cannot be copied is shared."""
    try:
        return deepcopy(output)
    except Exception:
        return output


def _result_so_far(run: Run, output: object, stored: list[Entry]) -> Result[object]:
    run.log.flush()
    result = Result(run.text, output, run.usage, run.id, run.thread.id)
    object.__setattr__(result, "_entries", list(stored))  # The class is frozen.
    return result


async def _score(
    run: Run, scorers: Mapping[str, Scorer], offered: Mapping[str, object]
) -> tuple[dict[str, Score], dict[str, str]]:
    """Each score, and what went wrong with any. A model that fails a scorer says nothing of the case."""
    scores: dict[str, Score] = {}
    problems = {}
    for name, scorer in scorers.items():
        try:
            own = {**offered, "case": deepcopy(offered["case"]), "output": _copy(offered["output"])}
            with _exit_as_error(f"score_{name}"):
                value = scorer.call(own)
                scores[name] = _as_score(name, await value if inspect.isawaitable(value) else value)
        except Exception as error:
            if isinstance(error, BudgetExceeded) and error.run_id == run.root.id:
                raise
            scores[name] = None if isinstance(error, ProviderError) else False
            problems[name] = clip(with_location(error), _LONGEST_PROBLEM)
    return scores, problems


def _as_score(name: str, value: object) -> Score:
    if getattr(value, "shape", None) == ():  # One of numpy's scalars.
        value = value.item()  # type: ignore[attr-defined]
    if value is None or isinstance(value, bool):
        return value
    if isinstance(value, Real | Decimal) and abs(float(value)) < _LARGEST_SCORE:
        return float(value)
    raise ConfigError(f"score_{name} gave {clip(repr(value), 80)}. Return a bool, a finite number, or None to skip.")
