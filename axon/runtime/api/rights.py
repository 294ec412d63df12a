"""What the current principal may do to a stopped run through `axon.Project`. The operator may do anything."""

from axon.core.errors import Forbidden, NotFound, clip
from axon.core.ids import ANONYMOUS, OPERATOR
from axon.runtime.api.handle import principal
from axon.store import queries
from axon.store.log import Log
from axon.store.waiting import questions


def check_operator(action: str) -> None:
    if principal() != OPERATOR:
        raise Forbidden(f"Only the operator may {action}, and this code acts as {principal()!r}.")


def may_act_on(log: Log, run_id: str) -> bool:
    """Anonymous callers cannot be told apart, so no run is theirs."""
    name = principal()
    if name in (OPERATOR, ANONYMOUS):
        return name == OPERATOR
    from axon.store import evals

    return queries.run(log, run_id).principal == name and not evals.has_run(log, run_id)


def check_run(log: Log, run_id: str) -> None:
    """Another's run is as unknown as one that never was."""
    log.flush()
    if not may_act_on(log, run_id):
        raise NotFound(f"There is no run {clip(run_id, 80)!r}.")


def check_answerer(log: Log, question_id: str, by: str) -> str:
    """Returns the name to record with an answer. Only the operator may give another than its own."""
    if not may_act_on(log, questions.get(log, question_id).run_id):
        raise questions.unknown(question_id)
    return by if principal() == OPERATOR else principal()
