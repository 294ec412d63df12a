"""The bounds of one case, in a tree that is in eval mode."""

from collections.abc import Iterator
from contextlib import contextmanager

from axon.core.errors import BudgetExceeded
from axon.runs.eval_mode.case import Case, current_case
from axon.runs.scope import current_scope


@contextmanager
def case(key: str) -> Iterator[Case]:
    """Runs a block as one case, with threads of its own. `key` must be unique in the run, and the same on a resume.

    If anything in the block was refused, it ends with `EvalRefused`, even if a model or a script had caught that.
    """
    scope = current_scope.get()
    assert scope and scope.run.tree.launch.evaluation is not None, "a case belongs in a tree that is in eval mode"
    state = Case(key, [each for each in scope.run.root.saved.unrecorded if each.case == key])
    token = current_case.set(state)
    try:
        yield state
    except Exception as error:
        if isinstance(error, BudgetExceeded) or not state.refusal:
            raise
    finally:
        current_case.reset(token)
    if refusal := state.refusal:
        raise refusal
