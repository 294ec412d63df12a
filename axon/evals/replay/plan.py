"""What to replay: the past runs that a name stands for. Mistakes are found here, before any token is spent."""

from contextlib import suppress

from msgspec import Struct

from axon.core.entries import LaunchOptions
from axon.core.errors import ConfigError, NotFound, clip, suggest
from axon.core.settings import Budget
from axon.evals.judge import judge_models
from axon.evals.replay.past import Kind, latest_runs
from axon.runtime.open_project import OpenProject
from axon.runtime.start_turn import check_prices, models_of
from axon.store import evals

DEFAULT_LAST = 50
DEFAULT_CONCURRENCY = 20


class ReplayPlan(Struct, frozen=True):
    """The arguments of a batch of replays. `runs` has the ids of the past runs, the oldest first."""

    kind: Kind
    name: str
    runs: list[str]
    judge: str | None = None
    run_code: bool = False
    concurrency: int = DEFAULT_CONCURRENCY


def find_runs(project: OpenProject, name: str, last: int) -> tuple[Kind, str, list[str]]:
    """The kind and the name of the script or agent that `name` stands for, and its latest runs."""
    subjects = _subjects(project, name)
    if not subjects:
        remedy = suggest(name, evals.real_run_names(project.log))
        raise NotFound(f"There is no script or agent {clip(name, 80)!r} to replay. {remedy}".rstrip())
    found = [(kind, each, ids) for kind, each in subjects if (ids := latest_runs(project.log, kind, each, last))]
    if not found:
        raise NotFound(f"The log has no finished run of {name!r} to replay. Run it for real first.")
    if len(found) > 1:
        raise ConfigError(f"A script and an agent are both named {name!r}. Write {name}.py or {name}.toml.")
    return found[0]


def _subjects(project: OpenProject, name: str) -> list[tuple[Kind, str]]:
    subjects: list[tuple[Kind, str]] = []
    with suppress(NotFound):
        if not name.endswith(".toml"):
            subjects.append(("script", project.scripts.get(name).name))
    with suppress(NotFound):
        if not name.endswith(".py"):
            subjects.append(("turn", project.agents.get(name.removesuffix(".toml")).name))
    return subjects


def check_plan(project: OpenProject, plan: ReplayPlan, launch: LaunchOptions) -> None:
    """Raises for what would fail every replay."""
    if plan.kind == "script" and not (plan.run_code or project.scripts.get(plan.name).durable):
        raise ConfigError(
            f"The script {plan.name!r} is not DURABLE, so its own code may write, and a replay would do that again. "
            "If it changes things only through tools and steps, pass --run-code."
        )
    agent = project.agents.get(plan.name if plan.kind == "turn" else None, launch)
    models = models_of(project, agent, launch.model) if plan.kind == "turn" or launch.model else []
    if plan.judge:
        models = [*models, *judge_models(project)]
    check_prices(project, agent, launch, models, Budget())
