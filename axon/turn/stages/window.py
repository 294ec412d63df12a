"""Refuses a message that no model of its turn has room for, before it is in the thread."""

from axon.core.entries import Retrying, UserMessage
from axon.core.errors import ContextOverflow
from axon.core.messages import as_user
from axon.models.registry import Model
from axon.runs.run import Run
from axon.turn.agent import LoadedAgent
from axon.turn.context.sizes import fewest_tokens


def check_message_fits(run: Run, agent: LoadedAgent, models: list[Model], system: str, message: UserMessage) -> None:
    """Gives up on each of the first `models` whose window is too small. Raises `ContextOverflow` for the last.

    Some servers would cut the prompt and answer, with no error.
    """
    text = as_user(message, run.log.read_attachment).text if message.attachments else message.content
    while window := agent.context_window(models[0]):
        if len(system) + len(text) <= window:
            return
        tokens = fewest_tokens(system) + fewest_tokens(text, stop_at=4 * window)
        if tokens <= window:
            return
        name = models[0].name
        problem = (
            f"The message and the system prompt come to at least {tokens:,} tokens, "
            f"and the window of {name} holds {window:,}."
        )
        if len(models) == 1:
            raise ContextOverflow(
                f"{problem} Nothing was sent. Send less, or set context_window if the model has more."
            )
        del models[0]
        run.emit(Retrying(attempt=1, status=None, delay_ms=0, model=models[0].name, error=problem, failed_model=name))
