"""Finds the part of a thread that a provider refuses, by asking again without it.

Content is withheld for good only once a request without it has succeeded, so an error about anything else loses none.
"""

from msgspec.structs import replace

from axon.core.entries import Withheld
from axon.core.errors import ProviderError
from axon.core.messages import Assistant, ToolResults, User
from axon.turn.context.history import History

_BAD_REQUEST = (400, 403, 413, 415, 422)
_CONTENT_PROBLEMS = ("refused_content", "refused_file")


class RefusalSearch:
    """The search that follows one failed request. It tries the smallest losses first."""

    def __init__(self, history: History, model: str, error: ProviderError) -> None:
        self._history = history
        self._nothing = Withheld(model=model, error=str(error))
        self._tried = {self._nothing}
        self._current = self._nothing
        self._reasoning_is_refused = False

    def next_after(self, error: ProviderError) -> Withheld | None:
        """What to leave out of the next request, now that the last has failed with `error`. None ends the search."""
        if error.problem == "stale_reasoning":
            if self._current.reasoning or not self._has_replies():
                return None
            self._reasoning_is_refused = True
            self._current = replace(self._current, reasoning=True)
            return self._current
        untried = [suspect for suspect in self._suspects(error) if suspect not in self._tried]
        if not untried:
            return None
        self._current = untried[0]
        self._tried.add(self._current)
        if self._reasoning_is_refused:  # Reasoning is signed along with all that came before it.
            self._current = replace(self._current, reasoning=True)
        return self._current

    def _has_replies(self) -> bool:
        return any(isinstance(message, Assistant) and message.model for message in self._history.messages)

    def _suspects(self, error: ProviderError) -> list[Withheld]:
        """What may have been refused. The turn's own message is never left out, since an answer would be worthless."""
        history = self._history
        # A bad request may be about anything. It is put down to the thread once that has failed and not moved since.
        is_stuck = history.is_failing and (error.status in _BAD_REQUEST or error.problem in _CONTENT_PROBLEMS)
        if not is_stuck and error.problem not in _CONTENT_PROBLEMS:
            return []
        own_seqs = {history.request_seq, 0} if history.request_seq <= history.through_seq else {history.request_seq}
        others = [pair for pair in zip(history.messages, history.seqs, strict=True) if pair[1] not in own_seqs]
        replies = [(message, seq) for message, seq in others if isinstance(message, Assistant)]
        last_reply = tuple(seq for _, seq in replies if seq == history.accepted_seq)
        new = [(message, seq) for message, seq in others if seq >= max(history.accepted_seq, 1)]

        files = _unique([seq for message, seq in others if isinstance(message, User) and message.attachments])
        new_files = _unique([seq for _, seq in new if seq in files])
        results = _unique([seq for message, seq in new if isinstance(message, ToolResults)])
        prompts = _unique([seq for _, seq in new if seq not in last_reply])
        has_reasoning = any(reply.extra or any(call.extra for call in reply.calls) for reply, _ in replies)

        nothing = self._nothing
        suspects = [replace(nothing, files=new_files), replace(nothing, files=files)]
        if is_stuck or error.problem == "refused_content":
            suspects += [
                replace(nothing, results=results),
                replace(nothing, messages=prompts),
                replace(nothing, files=new_files, results=results, messages=prompts),
            ]
        if is_stuck:
            suspects.insert(1, replace(nothing, reasoning=has_reasoning))
            suspects.append(replace(nothing, files=files, results=results, messages=last_reply + prompts))
        return suspects


def _unique(seqs: list[int]) -> tuple[int, ...]:
    return tuple(dict.fromkeys(seqs))
