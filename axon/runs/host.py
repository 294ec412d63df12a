"""The host protocol: how a run reaches the person who is there, if anyone is."""

from typing import Any, NamedTuple, Protocol

from axon.core.entries import Question
from axon.store.waiting.approvals import Approval


class Verdict(NamedTuple):
    """A host's answer to an approval."""

    approved: bool
    by: str
    reason: str | None = None


class Host(Protocol):
    """The way to a person.

    Either method is cancelled when its answer is no longer wanted. None means that nobody is there after all.
    """

    async def ask(self, id: str, question: Question) -> Any:
        """One of the options, or JSON data that fits the question's `schema`. `id` is that of the `ui:ask` entry."""

    async def decide(self, approval: Approval, can_park: bool) -> Verdict | None:
        """The approval is stored, so others may decide it first. Without `can_park`, None stops the run."""
