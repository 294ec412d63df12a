"""What a principal is always sent of the calls that it is asked to confirm."""

from msgspec.structs import replace

from axon.core.entries import ApprovalRequested, CallResult, Decision, Denied, Entry, Payload
from axon.runtime.open_project import OpenProject
from axon.store.waiting import approvals

CONFIRMATION_TYPES = frozenset({"capsule:escalating", "capsule:decision", "capsule:result", "capsule:denied"})


class Confirmations:
    """Picks out of one reader's entries each call to confirm, its decision, and whether it then succeeded.

    They are sent even from a concealed run, which could not go on otherwise. They hold none of the project's rules,
    nor what the tool returned.
    """

    def __init__(self, project: OpenProject) -> None:
        self._project = project
        self._call_ids: dict[str, set[str]] = {}  # By run.

    def view(self, entry: Entry) -> Entry | None:
        """The entry as its principal may see it in any case, or None if it is about no such call."""
        payload = entry.payload
        if isinstance(payload, ApprovalRequested):
            if payload.decider != "principal" or payload.approval_id is None:
                return None
            self._calls_of(entry.run_id).add(payload.call_id)
            return replace(entry, payload=replace(payload, layer="", rule="", diff=None, signature=None))
        if isinstance(payload, Decision | CallResult | Denied) and payload.call_id in self._calls_of(entry.run_id):
            return replace(entry, payload=_bare_outcome(payload))
        return None

    def _calls_of(self, run_id: str) -> set[str]:
        """It asks the log, since the reader may have joined after a call was put to the principal."""
        if run_id not in self._call_ids:
            asked = approvals.of_run(self._project.log, run_id)
            self._call_ids[run_id] = {approval.call_id for approval in asked if approval.decider == "principal"}
        return self._call_ids[run_id]


def _bare_outcome(outcome: Decision | CallResult | Denied) -> Payload:
    if isinstance(outcome, Denied):
        return replace(outcome, layer="", rule="")
    if isinstance(outcome, CallResult):
        return CallResult(
            outcome.call_id,
            ok=outcome.ok,
            cut=outcome.cut,
            cancelled=outcome.cancelled,
            outcome_unknown=outcome.outcome_unknown,
        )
    return outcome if outcome.role == "principal" else replace(outcome, by=outcome.role, reason=None, result=None)
