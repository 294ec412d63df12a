"""`axon.ui`: a script's questions to the person at the host. A question is a kind of `Wait`."""

import asyncio
from collections.abc import Sequence

from msgspec.structs import replace

from axon.core.entries import Answer, Question
from axon.core.errors import Cancelled, ConfigError, clip
from axon.runs.durable.operation import Operation
from axon.runs.host import Host
from axon.runs.scope import Scope, current_scope
from axon.runs.waits import Wait
from axon.store import inbox
from axon.store.log import Log


class Ui:
    """The handle's `ui`."""

    async def ask(self, message: str, options: Sequence[str], timeout: float | None = None) -> Answer:
        """Asks the person at the host to choose. With no host, the answer is `unavailable`, at once."""
        if isinstance(options, str) or not options or not all(isinstance(text, str) for text in (message, *options)):
            raise ConfigError('axon.ui.ask takes a message and a list of options, such as ["yes", "no"].')
        if not isinstance(timeout, int | float | None):
            raise ConfigError(f"The timeout of axon.ui.ask cannot be {clip(repr(timeout), 80)}. Give seconds.")
        scope = current_scope.get()
        if scope is None:
            return Answer(unavailable=True)
        return await _Ask(scope, Question(message, tuple(options), timeout)).perform()


class _Ask(Operation[Answer]):
    """One question, from its `ui:ask` entry to its `ui:answer`."""

    def __init__(self, scope: Scope, question: Question) -> None:
        identity = {"message": question.message, "options": question.options, "timeout": question.timeout}
        super().__init__(scope, "ui.ask", identity)
        self._question = replace(question, waits=scope.run.tree.host is not None)
        self._ask_id = ""

    async def execute(self) -> Answer:
        blank = self._ask()
        if not self._question.waits:
            return replace(blank, unavailable=True)
        await self.run.flush()
        wait = QuestionWait(self.run.log, self.run.id, blank.ask_id, self._question)
        try:
            async with asyncio.timeout(self._question.timeout):
                selected = await self.run.tree.waits.wait(wait)
        except TimeoutError:
            return replace(blank, timeout=True)
        return replace(blank, selected=selected, unavailable=selected is None)

    def on_cancel(self, *, interrupted: bool) -> Answer | None:
        """A question that was interrupted gets no answer, so that a resume asks again."""
        return None if interrupted else replace(self._ask(), cancelled=True)

    def read(self, outcome: Answer) -> Answer:
        if outcome.cancelled:
            raise Cancelled("The question was cancelled.")
        return outcome

    def _ask(self) -> Answer:
        """Emits the question, once, and returns an empty answer to it."""
        if not self._ask_id:
            self._ask_id = self.run.new_id()
            self.run.emit(self._question, self._ask_id)
        return Answer(ask_id=self._ask_id, operation=self.key)


class QuestionWait(Wait[str]):
    """A question that waits for one of its options. In the inbox, the answer is that option's index."""

    can_park = False

    def __init__(self, log: Log, run_id: str, ask_id: str, question: Question) -> None:
        self.id = ask_id
        self._log = log
        self._run_id = run_id
        self._question = question

    def resolution(self) -> str | None:
        message = inbox.get(self._log, self.id)
        return self._question.options[int(message.value)] if message else None

    async def ask_host(self, host: Host) -> None:
        redact = self._log.secrets.redact
        options = tuple(map(redact, self._question.options))
        selected = await host.ask(
            self.id, replace(self._question, message=redact(self._question.message), options=options)
        )
        if selected is not None:
            inbox.send(self._log, inbox.Message(self.id, self._run_id, "answer", str(options.index(selected))))
