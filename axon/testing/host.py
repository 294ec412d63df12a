"""A person who answers what the test tells them to."""

from axon.core.entries import Question
from axon.runs.host import Verdict
from axon.store.waiting.approvals import Approval
from axon.testing.strict import Strict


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

    def answers(self, *answers: str | Verdict | type[TimeoutError] | None) -> None:
        """Queues answers: an option, `approve()`, `reject()`, `TimeoutError`, or None for nobody being there."""
        self.queue.extend(answers)

    async def ask(self, id: str, question: Question) -> str | None:
        self.asked.append(question)
        answer = self.next(f"the question {question.message!r}")
        if answer is TimeoutError:
            raise TimeoutError
        if answer not in (None, *question.options):
            self.refuse(f"{answer!r} is not an option of {question.message!r}: {list(question.options)}.")
        return None if answer is None else str(answer)

    async def decide(self, approval: Approval, can_park: bool) -> Verdict | None:
        self.asked.append(approval)
        answer = self.next(f"the approval of {approval.tool}")
        if answer is not None and not isinstance(answer, Verdict):
            self.refuse(f"{answer!r} cannot decide the approval of {approval.tool}. Give approve() or reject().")
        return answer
