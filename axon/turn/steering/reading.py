"""The running turn's side of steering."""

from axon.runs.run import Run
from axon.store.scheduling import waiting_messages
from axon.store.scheduling.waiting_messages import WaitingMessage
from axon.turn.steering.terms import may_join, terms_of_run


def joining(run: Run, waiting: list[WaitingMessage]) -> list[WaitingMessage]:
    """The first of the waiting messages, as far as they join the run's turn.

    No steer overtakes a message that waits for a turn of its own. One that is abandoned is taken along.
    """
    terms = terms_of_run(run)
    count = 0
    for number, message in enumerate(waiting, 1):
        if may_join(waiting_messages.read(run.log, message).terms, terms):
            count = number
        elif not message.is_abandoned:
            break
    return waiting[:count]
