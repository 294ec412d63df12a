"""A person who answers what the test tells them to."""

from typing import Any

from axon.contracts.validator import StoredSchemaValidator, ValidationError
from axon.core.entries import Question
from axon.core.json import to_jsonable
from axon.runs.host import Verdict
from axon.store.waiting.approvals import Approval
from axon.testing.strict import Strict


class _Confirmation(Verdict):
    """A user's yes, which is not enough for a call that needs the operator."""


def confirm() -> Verdict:
    """An answer that approves a call, and fails the test unless its principal could have confirmed it."""
    return _Confirmation(True, "test")


def approve(reason: str | None = None) -> Verdict:
    """An answer that approves a call."""
    return Verdict(True, "test", reason)


def reject(reason: str | None = None) -> Verdict:
    """An answer that rejects a call."""
    return Verdict(False, "test", reason)


class ScriptedHost(Strict):
    """A host for `axon.Project(host=...)`. `asked` holds each question and approval."""

    def __init__(self) -> None:
        super().__init__("host answer", "host.answers(...)")
        self.asked: list[Question | Approval] = []

    def answers(self, *answers: object) -> None:
        """Queues answers, one for each question and approval.

        An answer is an option, a value for `output=`, `approve()`, `confirm()`, `reject()`, `TimeoutError`, or None
        for nobody.
        """
        self.queue.extend(answers)

    async def ask(self, id: str, question: Question) -> Any:
        self.asked.append(question)
        answer = self.next(f"the question {question.message!r}")
        if answer is TimeoutError:
            raise TimeoutError
        if answer is None:
            return None
        if isinstance(answer, Verdict):
            self.refuse(f"approve() and reject() cannot answer the question {question.message!r}.")
        if question.schema is None:
            if answer not in question.options:
                self.refuse(f"{answer!r} is not an option of {question.message!r}: {list(question.options)}.")
            return str(answer)
        data = to_jsonable(answer)
        try:
            StoredSchemaValidator(question.schema).convert(data)
        except ValidationError as error:
            self.refuse(f"{answer!r} does not answer {question.message!r}: {error}.")
        return data

    async def decide(self, approval: Approval, can_park: bool) -> Verdict | None:
        self.asked.append(approval)
        answer = self.next(f"the approval of {approval.tool}")
        if answer is not None and not isinstance(answer, Verdict):
            self.refuse(f"{answer!r} cannot decide the approval of {approval.tool}. Give approve() or reject().")
        if isinstance(answer, _Confirmation) and approval.decider != "principal":
            self.refuse(f"confirm() cannot approve {approval.tool}, which needs the operator: {approval.rule}.")
        return answer
