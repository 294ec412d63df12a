"""Builds a turn's model requests from its history, and mends the history when it is too long or is refused."""

import asyncio
from typing import TYPE_CHECKING, Any

from msgspec import Struct

from axon.core.entries import Reply, Retrying, Withheld
from axon.core.errors import BudgetExceeded, ContextOverflow, ProviderError
from axon.core.messages import ToolDefinition
from axon.core.settings import Params
from axon.engines.base import ModelRequest
from axon.models.registry import Model
from axon.models.retry import should_fall_back
from axon.runs.run import Run
from axon.turn import compaction, model_request
from axon.turn.agent import LoadedAgent
from axon.turn.context.history import History
from axon.turn.context.toolset import Toolset
from axon.turn.context.withholding import withhold
from axon.turn.draft import Draft

if TYPE_CHECKING:
    from axon.turn.hooks.turn_hooks import TurnHooks

MAX_WINDOW_GUESSES = 4  # How often a request may overflow a context window whose size is unknown.


class Prompter(Struct, kw_only=True):
    """Asks the model for the next reply in one turn's thread."""

    run: Run
    agent: LoadedAgent
    models: list[Model]
    params: Params
    schema: dict[str, Any] | None  # Of `output=`.
    history: History
    toolset: Toolset
    hooks: "TurnHooks | None"
    _draft: Draft | None = None  # Of the latest request, unless that is to be made again.

    async def ask(self, *, repairing: bool) -> tuple[str, Reply]:
        """The reply's text, and the entry that closes it. Both are recorded.

        A reply that is stopped or broken off is recorded as a partial message, and the error is raised.
        """
        await self.run.log.join_commit(self.run)
        await self.run.scope.checkpoint()
        await self.run.flush()  # The history follows the log, so this brings it up to date.
        secrets = self.run.log.secrets
        tools = self.toolset.definitions(secrets, self.history.found_tools)
        # A native schema would keep the model from its tools, so beside them it is sent only with a repair.
        schema = secrets.redact_data(self.schema) if repairing or not tools else None
        overhead = len(self.history.instructions.content) + self.toolset.size

        self._draft = None
        try:
            return await self._request_until_accepted(tools, schema, overhead)
        except (asyncio.CancelledError, BudgetExceeded, ProviderError) as error:
            await self._store_partial(error)
            raise

    async def _store_partial(self, error: BaseException) -> None:
        if self._draft is None:
            return
        text = await self._draft.store_partial(error)
        if isinstance(error, BudgetExceeded):
            error.text = text

    def _record_retry(self, notice: Retrying) -> None:
        self._draft = None
        self.run.emit(notice)

    async def _request_until_accepted(
        self, tools: tuple[ToolDefinition, ...], schema: dict[str, Any] | None, overhead: int
    ) -> tuple[str, Reply]:
        try:
            return await self._request_within_window(tools, schema, overhead)
        except ProviderError as error:
            if answer := await self._request_without_refused(error, tools, schema, overhead):
                return answer
            raise

    async def _request_within_window(
        self, tools: tuple[ToolDefinition, ...], schema: dict[str, Any] | None, overhead: int
    ) -> tuple[str, Reply]:
        await self._compact_if_due(overhead)
        for _ in range(1 if self._window else MAX_WINDOW_GUESSES):
            try:
                return await self._request_with_fallbacks(tools, schema, overhead)
            except ContextOverflow as error:
                if error.problem == "refused_file" or not await self._compact_after_overflow(overhead):
                    raise
        return await self._request_with_fallbacks(tools, schema, overhead)

    async def _request_with_fallbacks(
        self, tools: tuple[ToolDefinition, ...], schema: dict[str, Any] | None, overhead: int
    ) -> tuple[str, Reply]:
        """The retry layer falls back by itself, unless content is withheld: each model then needs its own request."""
        while self.history.withheld and len(self.models) > 1:
            try:
                return await self._request(tools, schema, overhead)
            except ProviderError as error:
                if not (error.model and should_fall_back(error)):
                    raise
                failed = self.models.pop(0).name
                model = self.models[0].name
                self._record_retry(
                    Retrying(1, error.status, delay_ms=0, model=model, error=str(error), failed_model=failed)
                )
        return await self._request(tools, schema, overhead)

    async def _request_without_refused(
        self, error: ProviderError, tools: tuple[ToolDefinition, ...], schema: dict[str, Any] | None, overhead: int
    ) -> tuple[str, Reply] | None:
        """Asks again without each thing that the provider may have refused. None if that does not help."""
        from axon.turn.stages.refusals import RefusalSearch

        model = self.models[0].name
        search = RefusalSearch(self.history, model, error)
        attempt = 0
        while withheld := search.next_after(error):
            attempt += 1
            self._record_retry(
                Retrying(attempt, error.status, delay_ms=0, model=model, error=str(error), failed_model=model)
            )
            try:
                return await self._request(tools, schema, overhead, withheld)
            except ProviderError as next_error:
                error = next_error
        return None

    @property
    def _window(self) -> int:
        return self.agent.context_window(self.models[0])

    async def _request(
        self,
        tools: tuple[ToolDefinition, ...],
        schema: dict[str, Any] | None,
        overhead: int,
        withheld: Withheld | None = None,
    ) -> tuple[str, Reply]:
        history = self.history
        history.read_as(self.models[0].name)
        messages = history.messages
        models = self.models[:1] if history.withheld else self.models
        if self.hooks:
            messages = self.hooks.raw_replies.restore(messages, history.seqs)
        if withheld:
            messages = withhold(messages, history.seqs, withheld)
            models = models[:1]  # A fallback's reply would not show what this model refuses.
        system = history.instructions.content
        request = ModelRequest(system, messages, tools, self.params, history.encoding_cache, schema)
        size = history.size + overhead
        raise_refusal = history.is_failing or withheld is not None  # It may then be about what the thread holds.
        self._draft = Draft(self.run, self.hooks)
        return await model_request.ask(
            self.run,
            models,
            request,
            self.agent.settings.retry,
            size,
            self.hooks,
            draft=self._draft,
            withheld=withheld,
            raise_refusal=raise_refusal,
        )

    async def _compact_if_due(self, overhead: int) -> None:
        self.history.read_as(self.models[0].name)
        window = self._window
        if window and compaction.is_due(self.history, window, overhead, self.params.max_tokens):
            await self._compact(window)

    async def _compact_after_overflow(self, overhead: int) -> bool:
        """Whatever was said of the window, it is smaller than the request that has just failed."""
        if compaction.is_futile(self.history):
            return False
        guess = self.history.tokens(overhead) * 3 // 4
        return await self._compact(min(self._window or guess, guess))

    async def _compact(self, window: int) -> bool:
        return await compaction.compact(self.run, self.history, self.models, self.agent.settings, window, self.hooks)
