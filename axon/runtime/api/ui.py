"""`axon.ui`: a script's questions to a person. A question is a kind of `Wait`."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from msgspec.structs import replace

from axon.core.entries import Answer, Question, WaitSummary
from axon.core.errors import Cancelled, ConfigError, Conflict, clip
from axon.runs.host import Host
from axon.runs.run import Run
from axon.runs.scope import Scope, current_scope
from axon.runtime.api.waiting import Duration, Expected, InboxWait, WaitingOperation, read_due_ms, read_seconds
from axon.runtime.parked.answers import checked_answer
from axon.store.waiting import questions

_TIMEOUT = "The timeout of axon.ui.ask"


class Ui:
    """The handle's `ui`."""

    async def ask(
        self,
        message: str,
        options: Sequence[str] | None = None,
        timeout: Duration | None = None,
        *,
        output: Any = None,
        park: bool = False,
    ) -> Answer:
        """Asks a person to choose one of the `options`, or for a value of the type `output`. That is `.selected`.

        With no host, the answer is `unavailable` at once. With `park`, a durable script waits for one instead.
        """
        _check_usage(message, options, output)
        seconds = None if timeout is None else read_seconds(timeout, _TIMEOUT)
        scope = current_scope.get()
        if scope is None:
            return Answer(unavailable=True)
        expected = None if output is None else Expected(scope, output, "The question")
        question = Question(
            message,
            tuple(options or ()),
            seconds,
            schema=expected.validator.schema if expected else None,
            durable=park and scope.resumable,
        )
        if scope.run.tree.is_eval:
            from axon.runtime.api import in_eval

            return await in_eval.ask(scope, question, output)
        return await _Ask(scope, question, expected).perform()


def _check_usage(message: object, options: Sequence[str] | None, output: object) -> None:
    if output is not None and options is None and isinstance(message, str) and not isinstance(output, str):
        return
    has_options = options and not isinstance(options, str) and all(isinstance(text, str) for text in options)
    if output is not None or not has_options or not isinstance(message, str):
        raise ConfigError(
            'axon.ui.ask takes a message and a list of options, such as ["yes", "no"], '
            "or a message and a type, such as output=str."
        )


class _Ask(WaitingOperation[Answer, Question]):
    """One question, from its `ui:ask` entry to its `ui:answer`."""

    def __init__(self, scope: Scope, question: Question, expected: Expected | None) -> None:
        identity = {"message": question.message, "options": question.options, "timeout": question.timeout}
        super().__init__(scope, "ui.ask", identity)
        self._question = question
        self._expected = expected

    def opening(self, earlier: Question | None) -> Question:
        question = self._question
        due_ms = None if question.timeout is None else read_due_ms(question.timeout, _TIMEOUT)
        return replace(
            question,
            waits=question.durable or self.run.tree.host is not None,
            due_ms=earlier.due_ms if earlier else due_ms,
            operation=self.key if question.durable else None,
        )

    async def execute(self) -> Answer:
        question, is_new = await self.open()
        blank = Answer(ask_id=self.wait_id, operation=self.key)
        if not question.waits:
            return replace(blank, unavailable=True)
        while True:
            try:
                message = await self.until_resolved(QuestionWait(self.run, self.wait_id, question, is_new=is_new))
            except TimeoutError:  # The host has given up.
                return replace(blank, timeout=True)
            if message is None:
                return replace(blank, unavailable=True)
            if message.kind == "due":
                return replace(blank, timeout=True)
            given = questions.given_answer(self.run.log, self.wait_id)
            if self._expected is None:
                return replace(blank, selected=question.options[given.option or 0])
            try:
                data, exact = self._expected.store(given.value)
            except Exception as error:
                await self.set_aside(error)
                is_new = False
            else:
                return replace(blank, selected=data, exact=exact)

    def on_cancel(self, *, interrupted: bool) -> Answer | None:
        """A question that was interrupted gets no answer, so that a resume asks again."""
        return None if interrupted else Answer(ask_id=self.id_to_close, cancelled=True, operation=self.key)

    def read(self, outcome: Answer) -> Answer:
        if outcome.cancelled:
            raise Cancelled("The question was cancelled.")
        if self._expected and not (outcome.timeout or outcome.unavailable):
            return replace(outcome, selected=self._expected.load(outcome.selected, outcome.exact), exact=None)
        return outcome


class QuestionWait(InboxWait):
    """A question that waits for its answer. It `is_new` unless people have been told of it before."""

    def __init__(self, run: Run, id: str, question: Question, *, is_new: bool) -> None:
        summary = WaitSummary(id, "question", clip(question.message), question.due_ms)
        super().__init__(run, summary, can_park=question.durable)
        self._question = question
        self._is_new = is_new

    async def ask_host(self, host: Host) -> None:
        log = self.run.log
        stored = questions.get(log, self.id)  # Its secrets are masked.
        message = f"{stored.message}\nThat answer does not fit: {stored.problem}" if stored.problem else stored.message
        shown = replace(self._question, message=message, options=stored.options, schema=stored.schema)
        value = await host.ask(self.id, shown)
        if value is not None:
            with suppress(Conflict):  # Somebody else was quicker.
                questions.answer(log, checked_answer(stored, value, by="host"))

    def announce(self) -> None:
        if self._is_new:
            self.run.tree.services.announce(self.run, self.summary)

    def describe(self) -> list[str]:
        stored = questions.get(self.run.log, self.id)
        lines = super().describe()
        if stored.problem:
            lines.append(f"    The last answer does not fit: {stored.problem}")
        return [*lines, f"    {questions.answer_hint(stored)}"]


ui = Ui()
