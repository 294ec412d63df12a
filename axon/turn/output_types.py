"""Remembers the `output=` type of each stopped root turn, so that a resume in this process can return that type.

The log holds only the type's schema. A turn inside a script needs none of this, as the script asks for it again.
"""

from axon.contracts.validator import Validator
from axon.runs.run import Run

MAX_REMEMBERED = 10_000  # Another process may finish a turn, and this one would never know.

_by_run: dict[str, Validator] = {}  # The oldest is first.


def validator_of(run: Run, given: Validator) -> Validator:
    """The validator that this process first had for a turn. It is kept until the turn succeeds."""
    if run is not run.root:
        return given
    validator = _by_run.setdefault(run.id, given)
    if len(_by_run) > MAX_REMEMBERED:
        del _by_run[next(iter(_by_run))]

    def forget_if_succeeded(_: object) -> None:
        if run.error is None:
            _by_run.pop(run.id, None)

    run.done.add_done_callback(forget_if_succeeded)
    return validator
