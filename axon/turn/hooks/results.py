"""`on_result`, and the keeping out of the log of what a tool gives by other ways than its result."""

from collections.abc import Mapping
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from axon.contracts.results import result_data
from axon.core.entries import Call, CallOutput, CallResult, CallRetry, Complete, Error, Step, Stored
from axon.core.errors import AxonError, Blocked
from axon.core.json import as_text
from axon.runs.run import Run
from axon.turn.hooks.calling import call_hook, wrong_return
from axon.turn.hooks.definitions import Hook

NOT_STORED = "[not stored, because of a hook]"
_UNCHECKED = "The call was made, but its result is left out, because it could not be checked."


class FinishedCall(Struct, frozen=True):
    """The call whose result `on_result` is given. Unless it is `ok`, that result is the text of its error."""

    tool: str
    name: str
    args: Mapping[str, Any]
    effect: str
    ok: bool


class ResultHook:
    """Passes the results of one turn's calls through `on_result`."""

    def __init__(self, hook: Hook, run: Run, agent: str) -> None:
        self.failure: AxonError | None = None  # It ends the turn, once every call has its answer.
        self._hook = hook
        self._run = run
        self._agent = agent
        self._answers: dict[str, Any] = {}  # By call id: what the hook has made of a sub-agent's answer.

    async def __call__(self, call: Call, outcome: CallResult) -> CallResult:
        """The outcome to store. Whatever the hook does, the call stays as done or as failed as it was."""
        if outcome.ok and call.call_id in self._answers:
            replacement = self._answers.pop(call.call_id)
        else:
            finished = FinishedCall(call.tool, call.name, call.args, call.effect, outcome.ok)
            replacement = await self._replacement(finished, outcome.data if outcome.ok else outcome.error)
        return outcome if replacement is None else with_content(outcome, replacement)

    async def screen_answer(self, call_id: str, call: FinishedCall, answer: str) -> str:
        """A sub-agent's final message as it may be stored. It is the call's result, so the hook sees it only here."""
        replacement = self._answers[call_id] = await self._replacement(call, answer)
        return answer if replacement is None else as_text(replacement)

    async def _replacement(self, call: FinishedCall, result: Any) -> Any:
        """What takes the result's place, or None for no change."""
        try:
            return await self._ask(call, result)
        except Blocked as blocked:
            return str(blocked)
        except AxonError as error:
            self.failure = self.failure or error
            return _UNCHECKED

    async def _ask(self, call: FinishedCall, result: Any) -> Any:
        replacement = await call_hook(self._hook, self._run, self._agent, call, result)
        try:
            return result_data(replacement, consume=True)
        except Exception:  # It comes from the author's iterator or object.
            raise wrong_return(self._hook, replacement, "It cannot be read. Return text or JSON data.") from None


class WithheldResults:
    """The entry filter of a turn that has `on_result`, and of the scripts that its tools start.

    The hook reads only what goes to the model. A tool's output and the results of its own calls may hold the same
    text, and no resume needs them, so they are not stored. The code that asked for them still gets them whole.
    """

    def __init__(self) -> None:
        self._nested_calls: set[str] = set()

    def __call__(self, run: Run, payload: Stored) -> Stored | None:
        if isinstance(payload, Call) and payload.caller != "model":
            self._nested_calls.add(payload.call_id)
        elif isinstance(payload, CallOutput):
            return None
        elif isinstance(payload, CallRetry):
            return CallRetry(payload.call_id, payload.attempt, payload.delay_ms, NOT_STORED)
        elif isinstance(payload, CallResult) and payload.call_id in self._nested_calls:
            return with_content(payload, NOT_STORED)
        elif isinstance(payload, Step):
            return replace(payload, value=NOT_STORED, exception=None, exact=None, changed=())
        elif isinstance(payload, Complete) and run.kind != "turn":
            return replace(payload, output=NOT_STORED, exact=None)
        elif isinstance(payload, Error) and (run.kind != "turn" or run.spec.screen_answer):
            return replace(payload, error=NOT_STORED, exception=None)
        return payload


def with_content(outcome: CallResult, content: Any) -> CallResult:
    """The outcome with another result or error. It is built anew, so that no other field keeps the old one."""
    return CallResult(
        outcome.call_id,
        ok=outcome.ok,
        data=content if outcome.ok else None,
        error=None if outcome.ok else as_text(content),
        duration_ms=outcome.duration_ms,
        attempts=outcome.attempts,
        cut=outcome.cut,
        cancelled=outcome.cancelled,
        outcome_unknown=outcome.outcome_unknown,
        resumable=outcome.resumable,
        interpreter_reset=outcome.interpreter_reset,
    )
