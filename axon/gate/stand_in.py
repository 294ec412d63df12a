"""What the gate does with a call in an eval: it runs a tool that only reads, and finds an answer for any other."""

from contextlib import suppress
from typing import Any

from msgspec.structs import replace

from axon.contracts.tool import Tool
from axon.contracts.validator import ValidationError
from axon.core.entries import Call, CallResult, Denied
from axon.core.json import to_jsonable
from axon.policy.rules import PolicyVerdict
from axon.runs.durable.values.exact import Unstorable, load_value
from axon.runs.eval_mode.case import current_recording, note, refuse
from axon.runs.eval_mode.recording import Recording
from axon.runs.run import Run


def find_stand_in(run: Run, tool: Tool, call: Call, consent: PolicyVerdict | None) -> CallResult | Denied | None:
    """The outcome that takes the place of running the tool. None lets it run. With neither, the case fails.

    `consent` is the verdict of a call that would be put to a person. An eval asks nobody, so that never runs either.
    """
    recording = None if tool.is_part_of_agent else current_recording()
    if recording and (outcome := _recorded(recording, tool, call)):
        return _from_log(outcome)
    if fake := _fake(run, tool):
        return fake
    if not tool.contract.writes and consent is None:
        if recording:
            note(run, call.tool, call.args, "ran")
        return None
    nearest = recording.calls.take_nearest(call.tool, call.args) if recording and _may_substitute(tool) else None
    if nearest is None:
        refuse(run, call.tool, call.args, _why_refused(tool, consent, is_replay=recording is not None))
    note(run, call.tool, call.args, "substituted", recorded_args=nearest.args)
    return _from_log(nearest.outcome)


def as_return_value(run: Run, tool: Tool, call: Call, found: CallResult, namespace: dict[str, Any] | None) -> Any:
    """A stand-in's data as the tool would have returned it. If it does not fit the tool's type, the case fails."""
    if found.exact:
        with suppress(Unstorable):  # Its class has changed, and may still take the JSON.
            return load_value(found.data, found.exact, tool.returns.kind, namespace)
    try:
        return tool.returns.decode(found.data)
    except ValidationError as error:
        source = "fake" if found.stand_in == "fake" else "recorded result"
        refuse(run, call.tool, call.args, f"The {source} of {tool.name} does not fit its return type: {error}")


def _recorded(recording: Recording, tool: Tool, call: Call) -> CallResult | Denied | None:
    """The outcome of the same call. A read may be made more often than it was, and a write may not."""
    record = recording.calls.take_same(call.tool, call.args)
    if record is None and tool.contract.repeatable:
        record = recording.calls.latest_same(call.tool, call.args)
    return record.outcome if record else None


def _from_log(outcome: CallResult | Denied) -> CallResult | Denied:
    return outcome if isinstance(outcome, Denied) else replace(outcome, stand_in="log")


def _fake(run: Run, tool: Tool) -> CallResult | None:
    evaluation = run.tree.launch.evaluation
    assert evaluation is not None
    fakes = evaluation.fakes
    name = next((name for name in (tool.id, tool.name, *tool.aliases) if name in fakes), None)
    return None if name is None else CallResult("", ok=True, data=to_jsonable(fakes[name]), stand_in="fake")


def _may_substitute(tool: Tool) -> bool:
    """A write's result is mostly a receipt, whatever its wording. A read's or a command's fits only that very call."""
    return tool.contract.writes and {"command", "python"}.isdisjoint(tool.contract.access.values())


def _why_refused(tool: Tool, consent: PolicyVerdict | None, *, is_replay: bool) -> str:
    if tool.contract.effect == "undeclared":
        reason = "it declares no effect, so it may write"
    elif tool.contract.writes:
        reason = f"its effect is {tool.contract.effect}"
    else:
        assert consent
        reason = f"it needs approval ({consent.layer}: {consent.rule})"
    if is_replay:
        remedy = "The original run has no result to give this call."
    else:
        remedy = f'Give it a result in the eval\'s file: FAKES = {{"{tool.name}": ...}}.'
    if tool.contract.effect == "undeclared":
        remedy += ' If it only reads, declare that: @axon.tool(effect="read-external").'
    return f"An eval does not run {tool.name}: {reason}. {remedy}"
