"""`axon.ui`: a script's questions to the person at the host."""

import asyncio
from collections.abc import Sequence
from contextvars import Context

from msgspec.structs import replace

from axon.core.entries import Answer, Question
from axon.core.errors import Cancelled, ConfigError, clip
from axon.runs.durable.replay import Claim
from axon.runs.run import Run
from axon.runs.scope import current_scope


class Ui:
    async def ask(self, message: str, options: Sequence[str], timeout: float | None = None) -> Answer:
        """Asks the person at the host to choose. With no host, the answer is `unavailable`, at once."""
        if isinstance(options, str) or not options or not all(isinstance(text, str) for text in (message, *options)):
            raise ConfigError('axon.ui.ask takes a message and a list of options, such as ["yes", "no"].')
        if not isinstance(timeout, int | float | None):
            raise ConfigError(f"The timeout of axon.ui.ask cannot be {clip(repr(timeout), 80)}. Give seconds.")
        question, scope = Question(message, tuple(options), timeout), current_scope.get()
        if scope is None:
            return Answer(unavailable=True)
        run = scope.run

        async def act(op: Claim | None) -> Answer:
            blank = Answer(ask_id=run.new_id(), mark=op.mark if op else None)
            run.emit(question, blank.ask_id)
            try:
                if op and op.cancelled:
                    raise asyncio.CancelledError
                answer = await _from_host(run, question, blank)
            except asyncio.CancelledError:
                if not run.tree.ending:  # Otherwise a resume asks again.
                    run.emit(replace(blank, cancelled=True))
                raise
            run.emit(answer)
            return answer

        await scope.checkpoint()
        return await (scope.replay.perform("ui.ask", question, act, _recall) if scope.replay else act(None))


async def _from_host(run: Run, question: Question, blank: Answer) -> Answer:
    if not (host := run.tree.host):
        return replace(blank, unavailable=True)
    await run.flush()
    redact = run.log.secrets.redact
    shown = Question(redact(question.message), tuple(map(redact, question.options)), question.timeout)
    try:
        with run.tree.busy(object()):
            async with asyncio.timeout(question.timeout):
                selected = await run.loop.create_task(host.ask(blank.ask_id, shown), context=Context())
    except TimeoutError:
        return replace(blank, timeout=True)
    if selected is None:
        return replace(blank, unavailable=True)
    return replace(blank, selected=question.options[shown.options.index(selected)])


def _recall(answer: Answer) -> Answer:
    if answer.cancelled:
        raise Cancelled("The question was cancelled.")
    return answer
