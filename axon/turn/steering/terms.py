"""The terms of a turn: what a steer must agree with, to join it."""

from hashlib import sha256
from typing import Any

from axon.core.entries import LaunchOptions, Start
from axon.core.json import canonical, to_jsonable
from axon.runs.run import Run
from axon.store.log import Log

Terms = dict[str, str]  # Digests, by the name of the option.


def terms_of(log: Log, start: Start, launch: LaunchOptions, schema: dict[str, Any] | None) -> Terms:
    """The terms of the turn that `start` opens. An option that was left out has none."""
    options = {"model": launch.model, "workdir": launch.workdir, "output": schema, **(start.args or {})}
    named = {name: value for name, value in options.items() if value is not None}
    named |= {"agent": start.name, "context": launch.context, "concealed": start.concealed}
    # Secrets are masked, so that a turn has the same terms whether it is live or is read from the log.
    masked = log.secrets.redact_data(to_jsonable(named))
    return {name: sha256(canonical(value).encode()).hexdigest()[:16] for name, value in masked.items()}


def terms_of_run(run: Run) -> Terms:
    assert run.spec.message
    start = run.spec.opening(Start, principal=run.thread.principal)
    return terms_of(run.log, start, run.tree.launch, run.spec.message.schema)


def may_join(steer: Terms | None, turn: Terms) -> bool:
    """Whether a message asks for nothing but what the turn has. One that is only queued has no terms."""
    return steer is not None and steer.items() <= turn.items()
