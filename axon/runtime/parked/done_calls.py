"""Checks a person's claim that a call which was cut off took effect, and the result that they give for it."""

from types import NoneType
from typing import Any

from msgspec import UNSET

from axon.contracts.returns import Returns
from axon.contracts.validator import ValidationError
from axon.core.errors import InputError, NotFound, clip
from axon.core.json import to_json, to_jsonable
from axon.runtime.open_project import OpenProject
from axon.store import queries
from axon.store.waiting.approvals import Approval


def checked_result(project: OpenProject, approval: Approval, *, done: bool, result: Any) -> Any:
    """The result to store with a decision, as JSON data. `result` is UNSET if none was given.

    Raises:
        InputError: If the call cannot be marked as done, or not with that result.
    """
    if not done:
        if result is not UNSET:
            raise InputError("A result is only for a call that is marked as done. Add `done`, or drop `result`.")
        return None
    if not approval.repeat:
        raise InputError(
            f"The call of {approval.tool} in {approval.id} has not run, so it cannot be marked as done. "
            "Approve or reject it."
        )
    data = None if result is UNSET else to_jsonable(result)
    returns = _return_type(project, approval)
    if returns is None:
        return data
    shape = clip(to_json(returns.schema).decode(), 300)
    if result is UNSET and returns.kind not in (Any, None, NoneType):
        raise InputError(f"{approval.tool} returns a value. Give it as the result, in JSON that fits {shape}.")
    try:
        returns.decode(data)
    except ValidationError as error:
        given = clip(to_json(data).decode(), 80)
        raise InputError(f"{approval.tool} cannot return {given}: {error}. Give JSON that fits {shape}.") from None
    return data


def _return_type(project: OpenProject, approval: Approval) -> Returns | None:
    """That of the tool or nested script. There is none for a step, or a tool that only a running turn has."""
    start = queries.start(project.log, approval.call_id)
    if start and start.kind == "script":
        return project.scripts.returns(project.scripts.get(start.name))
    try:
        return project.tools.by_id(approval.tool).returns
    except NotFound:
        return None
