"""The preamble: the entries that a new turn puts in its thread before the user's message."""

from collections.abc import Sequence

from axon.core.entries import CLIENT, AgentMessage, Instructions, Reply, Usage, UserMessage
from axon.runs.run import Run
from axon.turn.context import agents_md
from axon.turn.context.history import History
from axon.turn.context.toolset import Toolset


def write_preamble(
    run: Run, history: History, toolset: Toolset, instructions: Instructions, earlier: Sequence[UserMessage | str]
) -> None:
    """Records the system prompt if it has changed, a client's earlier messages, and the workdir's AGENTS.md."""
    if instructions != history.instructions:
        run.emit(instructions)
    for message in earlier:
        _write_earlier_message(run, message)
    if toolset.touches_files:  # Shown any later, it would cost the first call a round trip.
        agents_md.show(run, history, [run.file_policy.workdir])


def _write_earlier_message(run: Run, message: UserMessage | str) -> None:
    if isinstance(message, str):
        run.emit(AgentMessage(message))
        run.emit(Reply(model=CLIENT, stop="end", calls=(), usage=Usage(), duration_ms=0))
    elif message.content.strip() or message.attachments:
        run.emit(message)
