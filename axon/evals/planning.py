"""Turns what was asked of an eval into its plan. All that can be wrong is found here, before a token is spent."""

import math
import os
from collections.abc import Sequence
from pathlib import Path

from axon.core.entries import LaunchOptions
from axon.core.errors import ConfigError, clip, suggest
from axon.core.settings import Budget
from axon.core.tracebacks import shorten
from axon.evals.definition import Definition
from axon.evals.judge import judge_models
from axon.evals.records import Plan, read_attempts, read_plan
from axon.runtime.open_project import OpenProject
from axon.runtime.start_turn import check_prices, models_of
from axon.store import queries

MAX_ATTEMPTS = 1_000_000
DEFAULT_CONCURRENCY = 20


def make_plan(
    project: OpenProject,
    definition: Definition,
    launch: LaunchOptions,
    *,
    models: Sequence[str],
    repeat: int | None,
    concurrency: int | None,
    minimums: Sequence[str],
    against: str | None,
    junit: Path | None,
) -> Plan:
    _ = definition.run  # It raises for a mistake.
    _check_models(project, definition, models, launch)
    _check_fakes(project, definition)
    _check_size(len(definition.cases) * (repeat or 1) * (len(models) or 1))
    if junit:
        _check_writable(junit)
    model = models[0] if models else project.settings.model
    return Plan(
        name=definition.name,
        digest=definition.digest,
        scores=list(definition.scorers),
        models=[*models] or [None],
        project_model=project.settings.model,
        repeat=repeat or 1,
        concurrency=concurrency or DEFAULT_CONCURRENCY,
        minimums=dict(_read_minimum(text, definition) for text in minimums),
        against=against,
        against_variant=0 if against is None else _baseline_variant(project, definition, against, model),
        junit=str(junit) if junit else None,
    )


def _check_models(project: OpenProject, definition: Definition, names: Sequence[str], launch: LaunchOptions) -> None:
    """A model that cannot be asked would fail all its cases, and pass for the worse one."""
    if "" in names:
        raise ConfigError("--model is empty. Name a model, as PROVIDER/MODEL.")
    agent = project.agents.get(None)
    models = [model for name in names for model in models_of(project, agent, name)]
    if definition.uses_judge:
        models += judge_models(project)
    check_prices(project, agent, launch, models, Budget())


def _check_fakes(project: OpenProject, definition: Definition) -> None:
    """A misspelt name would let the tool itself run, if it only reads."""
    tools = project.tools
    for name in definition.fakes:
        if not tools.can_match(name) and not any(name in tool.aliases for tool in tools.select("*", ConfigError)):
            raise ConfigError(f"{shorten(definition.path)}: FAKES names no tool {clip(name)!r}. {tools.suggest(name)}")


def _check_size(attempts: int) -> None:
    if attempts > MAX_ATTEMPTS:
        raise ConfigError(f"That makes {attempts:,} attempts, and the limit is {MAX_ATTEMPTS:,}. Lower --repeat.")


def _check_writable(path: Path) -> None:
    nearest = next(each for each in (path, *path.parents) if os.path.exists(each))
    if os.path.isdir(path) or not os.access(nearest, os.W_OK) or (nearest != path and not nearest.is_dir()):
        raise ConfigError(f"--junit cannot write to {path}. Name a file in a folder that you may write to.")


def _read_minimum(text: str, definition: Definition) -> tuple[str, float]:
    name, _, number = text.partition("=")
    try:
        minimum = float(number)
    except ValueError:
        minimum = math.nan
    if not math.isfinite(minimum):
        raise ConfigError(f"--min cannot be {clip(text, 60)!r}. Give a score and a number, such as correct=0.9.")
    if name not in definition.scorers:
        raise ConfigError(
            f"--min: {definition.name} has no score {clip(name, 60)!r}. {suggest(name, definition.scorers)}"
        )
    return name, minimum


def _baseline_variant(project: OpenProject, definition: Definition, run_id: str, model: str | None) -> int:
    """Which of an earlier eval's models to compare with. It raises if the two evals cannot be compared."""
    log = project.log
    earlier = read_plan(log, run_id)
    status = queries.run(log, run_id).status
    if status != "succeeded":
        raise ConfigError(f"--against needs a finished eval, and {run_id} is {status}. Try: axon resume {run_id}")
    if not definition.scorers.keys() & earlier.scores:
        raise ConfigError(
            f"{run_id} has none of this eval's scores, but {', '.join(earlier.scores)}. Name another run."
        )
    if {case.key for case in definition.cases}.isdisjoint(each.key for each in read_attempts(log, run_id, earlier)):
        raise ConfigError(
            f"{run_id} has none of this eval's cases. A case with any field changed is another case. Name another run."
        )
    if len(earlier.models) == 1:
        return 0
    if model not in earlier.models:
        choices = " or ".join(f"--model {each}" for each in earlier.models)
        raise ConfigError(f"{run_id} has two models, so it is unclear which to compare with. Pass {choices}.")
    return earlier.models.index(model)
