"""The hooks of one turn. Every message, a user's or an agent's, passes through here before it is stored."""

from collections.abc import Sequence

from msgspec.structs import replace

from axon.core.entries import UserMessage
from axon.core.errors import Blocked, HookError
from axon.engines.base import ModelResponse
from axon.runs.run import Run
from axon.turn.hooks.around_model import AroundModel
from axon.turn.hooks.attachments import accept_attachments
from axon.turn.hooks.calling import call_text_hook, is_started_by_hook
from axon.turn.hooks.definitions import HOOKS_FILE, Hook
from axon.turn.hooks.own_requests import WithheldText, is_started_by_models_tool
from axon.turn.hooks.raw_replies import RawReplies
from axon.turn.hooks.results import ResultHook, WithheldResults


class TurnHooks:
    """The project's hooks, as they apply to one turn. It has no `run` while that turn is being queued."""

    def __init__(self, hooks: dict[str, Hook], agent: str, run: Run | None) -> None:
        self.withheld_text: WithheldText | None = None  # Set if the log gets none of the turn's text.
        if run and is_started_by_hook(run):
            hooks = {}
            self.withheld_text = WithheldText(run)
        elif run and "on_result" in hooks and is_started_by_models_tool(run):
            self.withheld_text = WithheldText(run)
        self._screen_answer = run.spec.screen_answer if run else None
        self._screens_replies = "on_output" in hooks or self._screen_answer is not None
        self._paused_text = ""  # Of the paused replies that the next one continues. None of it is stored yet.
        self.mutes_deltas = self._screens_replies or self.withheld_text is not None
        self.raw_replies = RawReplies()
        self.on_result: ResultHook | None = None
        self.around_model: AroundModel | None = None
        self._hooks = hooks
        self._agent = agent
        self._run = run
        if run and "on_result" in hooks:
            self.on_result = ResultHook(hooks["on_result"], run, agent)
            run.entry_filter = WithheldResults()
        if run and self.withheld_text:
            run.entry_filter = self.withheld_text
        if run and "around_model" in hooks:
            self.around_model = AroundModel(hooks["around_model"], run, agent)

    async def input_text(self, text: str) -> str:
        """What `on_input` makes of text that a caller has sent."""
        if "on_input" not in self._hooks:
            return text
        return await call_text_hook(self._hooks["on_input"], self._run, self._agent, text)

    async def output_text(self, text: str) -> str:
        """What `on_output` makes of text that a model has written."""
        if "on_output" not in self._hooks or not text:
            return text
        return await call_text_hook(self._hooks["on_output"], self._run, self._agent, text)

    async def partial_text(self, text: str) -> str:
        """What may be stored of a reply that ended early. Nothing of a sub-agent's is, if `on_result` would read it."""
        return "" if self._screen_answer else await self.output_text(self._paused_text + text)

    async def accept_message(self, message: UserMessage) -> UserMessage:
        """A user's message as it may be stored."""
        content = await self.input_text(message.content)
        if message.content.strip() and not content.strip() and not message.attachments:
            raise HookError(f"on_input in {HOOKS_FILE} left the message empty. To refuse one, raise axon.Blocked.")
        return await accept_attachments(replace(message, content=content), self.input_text, self._run)

    async def accept_history(self, earlier: Sequence[UserMessage | str]) -> list[UserMessage | str]:
        """Messages that a client has kept. What it says that the agent said is the client's text too."""
        accepted: list[UserMessage | str] = []
        for message in earlier:
            if isinstance(message, str):
                accepted.append(await self.output_text(await self.input_text(message)))
            else:
                accepted.append(await self.accept_message(message))
        return accepted

    async def accept_reply(self, response: ModelResponse) -> ModelResponse:
        """A reply as it may be stored: with no thinking and no raw form, since no hook has read either.

        A paused reply may stop in the middle of what a hook looks for, so its text is stored with its continuation.
        """
        if not self._screens_replies:
            return response
        is_paused = response.stop == "pause"
        written = self._paused_text + response.text
        text = await self.output_text(written)
        if self._screen_answer and not (is_paused or response.calls):
            text = await self._screen_answer(text)
        refusal = response.refusal and await self.output_text(response.refusal)

        if (text, refusal) == (written, response.refusal):
            self._hold_for_provider(response)
        else:
            self.raw_replies.forget_paused()
            self._hold_for_provider(replace(response, text=text, extra=None))
        self._paused_text = written if is_paused else ""
        return replace(response, text="" if is_paused else text, refusal=refusal, thinking="", extra=None)

    def _hold_for_provider(self, response: ModelResponse) -> None:
        assert self._run
        self.raw_replies.hold(replace(response, text=self._run.log.secrets.redact(response.text)))

    async def accept_summary(self, summary: str) -> str:
        """A compaction's summary as it may be stored. To end the turn would leave the thread too long for good."""
        try:
            return await self.output_text(summary)
        except Blocked as blocked:
            return f"[The summary is left out: {blocked}]"
