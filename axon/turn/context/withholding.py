"""What a model reads in the place of content that its provider has refused."""

from collections.abc import Sequence

from msgspec.structs import replace

from axon.core.entries import Withheld
from axon.core.messages import Assistant, Message, ToolResults, User


def withhold(messages: Sequence[Message], seqs: Sequence[int], withheld: Withheld) -> list[Message]:
    """The messages, with notes in the place of what is withheld. `seqs` has the group of each, as `History` does."""
    changed = []
    previous_seq = None
    for message, seq in zip(messages, seqs, strict=True):
        if seq in withheld.messages and seq != previous_seq:
            message = _without_text(message)
        if isinstance(message, User) and seq in withheld.files:
            message = _without_files(message)
        elif isinstance(message, ToolResults) and seq in withheld.results:
            message = _without_text(message)
        elif isinstance(message, Assistant) and withheld.reasoning:
            message = _without_reasoning(message)
        changed.append(message)
        previous_seq = seq
    return changed


def after_compaction(withheld: Withheld) -> Withheld:
    """What is still withheld once a compaction has replaced the group 0, which is the last compaction's own."""
    files = tuple(seq for seq in withheld.files if seq)
    messages = tuple(seq for seq in withheld.messages if seq)
    return replace(withheld, files=files, messages=messages)


def _note(subject: str) -> str:
    return f"[{subject} is left out: the model's provider refused it.]"


def _without_files(message: User) -> User:
    notes = [_note(file.name) for file in message.attachments]
    return replace(message, content="\n".join([*notes, message.content]), attachments=())


def _without_text(message: Message) -> Message:
    if isinstance(message, User):
        return User(_note("This message"))
    if isinstance(message, ToolResults):
        return ToolResults(tuple(replace(result, text=_note("This result")) for result in message.items))
    calls = tuple(replace(call, args={}) for call in message.calls)
    return _without_reasoning(replace(message, text=_note("This reply"), calls=calls))


def _without_reasoning(message: Assistant) -> Assistant:
    """The reply as no model's own, so that every engine sends it as it would another provider's."""
    calls = tuple(replace(call, extra=None) for call in message.calls)
    return Assistant(message.text, calls, model="")
