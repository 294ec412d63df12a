"""The turn loop."""

import asyncio
from collections.abc import Callable, Sequence
from contextlib import AsyncExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Any

from msgspec import Struct

from axon.catalog.config import user_folder
from axon.contracts.validator import ValidationError, Validator
from axon.core import entries
from axon.core.entries import AgentMessage, Entry, Reply, UserMessage
from axon.core.errors import (
    Conflict,
    ContextOverflow,
    IncompleteReply,
    InvalidOutput,
    TurnLimitError,
    clip,
)
from axon.core.settings import Params
from axon.engines.base import ModelRequest
from axon.models.registry import Model
from axon.policy.files import Workspace
from axon.policy.rules import Layer
from axon.runs.durable.recovery import recover
from axon.runs.run import Run
from axon.runs.scope import Scope, current_scope
from axon.runs.spec import RunSpec
from axon.toolbox.mcp.server import offered
from axon.turn import compaction, system_prompt
from axon.turn.agent import LoadedAgent
from axon.turn.context import agents_md
from axon.turn.context.history import History
from axon.turn.context.toolset import Toolset
from axon.turn.model_request import ask
from axon.turn.replies import read_output
from axon.turn.services import TurnServices
from axon.turn.tool_calls import ToolCallRunner

if TYPE_CHECKING:
    from axon.turn.memory_stores import FileMemory

REPAIRS = 2
GUESSES = 4  # At a window that is unknown.


class TurnLoop(Struct):
    services: TurnServices
    agent: LoadedAgent
    models: list[Model]
    message: UserMessage
    output: Validator | None
    params: Params
    layers: tuple[Layer, ...]
    options: dict[str, Any]
    workspace: Workspace
    skill: Path | None
    prepare_sub_agent: Callable[[LoadedAgent, str], RunSpec] | None  # None at the greatest depth.
    remembers: bool
    # For a client that keeps the conversation itself. A text is what the model said.
    earlier: Sequence[UserMessage | str] = ()
    more_instructions: str = ""

    @property
    def window(self) -> int:
        """0 if it is unknown."""
        return self.agent.settings.context_window or self.models[0].window

    def spec(self) -> RunSpec:
        agent, options = self.agent, self.options
        # What a later process needs, beside the message, to go on with this turn.
        args = {key: options[key] for key in ("model", "policy", "skill") if options.get(key)}
        args |= {} if self.params == agent.settings.params else {"params": self.params}
        args |= {"site": self.workspace} if agent.settings.workdir or agent.settings.artifacts.dir else {}
        thread, fresh = options.get("thread"), options.get("fresh", False)
        return RunSpec(
            kind="turn",
            name=agent.name,
            body=self._run,
            args=args or None,
            thread=thread,
            fresh=fresh,
            layers=self.layers,
            budget=agent.budget,
            message=self.message,
        )

    def memory_of(self, principal: str) -> "FileMemory | None":
        if not self.remembers:
            return None
        from axon.turn.memory import memory_for

        return memory_for(self.services, self.agent, principal)

    async def _run(self, run: Run) -> Any:
        async with AsyncExitStack() as cleanup:
            self._settle(run, cleanup)
            toolset = await self._toolset(run)
            history = await self._take_thread(run, toolset)
            answerer = ToolCallRunner(run, self.services.gate, self.agent.settings, toolset, history, cleanup)
            value = await self._loop(run, history, toolset, answerer)
        if store := self.memory_of(run.thread.principal):
            from axon.turn.memory import append

            task, result = map(run.log.secrets.redact, (self.message.content, run.text))
            with run.tree.busy(store):
                await append(store, task, result, unless_there=run.is_resumed)
        return value

    def _settle(self, run: Run, cleanup: AsyncExitStack) -> None:
        """A resumed turn works where it did, whatever its variables say now."""
        before = (run.saved.start.args or {}).get("site") if run.saved.start else None
        inherited, run.workspace = run.workspace.artifacts, self.workspace
        if before:
            first = run.root.saved.start.launch if run.root.saved.start else None
            workdir, made = (self.services.relocate_path(path, first) for path in before[:2])
            run.workspace = self.workspace._replace(workdir=workdir, artifacts=made)
        if run.is_delegated:
            run.workspace = run.workspace._replace(artifacts=inherited)
        elif self.agent.settings.artifacts.enabled and not inherited:
            from axon.turn import artifacts

            named = run.workspace.artifacts
            run.workspace = run.workspace._replace(
                artifacts=named or str(user_folder("DATA") / "artifacts" / run.thread.id)
            )
            cleanup.enter_context(artifacts.folder(run, keep_empty=bool(named)))

    async def _toolset(self, run: Run) -> Toolset:
        agent, more = self.agent, []
        if self.prepare_sub_agent:
            from axon.turn import sub_agents

            more.append(sub_agents.tool(self.services, agent, self.prepare_sub_agent))
        if agent.servers:
            with run.tree.busy(agent):
                more += await offered(agent.servers, run.layers, agent.where(("tools",)))
        return Toolset([*agent.toolset.chosen, *more], agent.toolset.in_code) if more else agent.toolset

    async def _loop(self, run: Run, history: History, toolset: Toolset, answerer: ToolCallRunner) -> Any:
        saved = run.saved
        reply, text, paused = (
            saved.last_reply,
            saved.last_message,
            "",
        )  # A resumed turn goes on from the reply that it has.
        asked, repairs = saved.replies, max(len(saved.messages) - 1, 0)
        while reply or asked < self.agent.settings.max_turns + repairs:
            if reply is None:
                text, reply = await self._ask_model(run, history, toolset, repairing=repairs > 0)
                asked += 1
            last, reply, text = reply, None, paused + text
            paused = text if last.stop == "pause" else ""
            await answerer.answer(last.calls, text)
            if last.calls or last.stop == "pause":
                continue
            set_last_text(run.scope, text)
            if last.stop != "end":
                raise _incomplete(last, text)
            try:
                return read_output(text, self.output) if self.output else text
            except ValidationError as fault:
                if (repairs := repairs + 1) > REPAIRS:
                    raise InvalidOutput(f"After {REPAIRS} repairs, the reply does not fit output=: {fault}") from None
                run.emit(UserMessage(f"That does not fit the schema: {fault}\nSend corrected JSON only."))
        raise TurnLimitError(f"The model was still calling tools after {asked} replies. Raise max_turns for more.")

    async def _take_thread(self, run: Run, toolset: Toolset) -> History:
        """Waits for the thread's other turns, and adds this turn's message."""
        await self.models[0].engine()
        run.tree.queued_turns.add(run.scope)
        try:
            while not run.saved.messages and run.tree.is_reserved(run.thread.id):
                await asyncio.sleep(0.02)
            release = await run.log.locks.acquire(run.thread.id)
        finally:
            run.tree.queued_turns.discard(run.scope)
        run.done.add_done_callback(lambda _: release())
        await run.scope.checkpoint()
        recover(run.log, run.thread.id)
        self.services.check_not_parked(run.thread, run.root.id)
        history = self.services.histories.load(run.log, run.thread.id)

        def follow(entry: Entry, position: int, size: int) -> None:
            if position and entry.run_id == run.id:
                history.add(entry)

        run.listeners.append(follow)
        if not run.saved.messages:
            await self._introduce(run, history, toolset)
        elif history.last_run != run.id:
            raise Conflict("This turn cannot be resumed, because its thread has gone on without it.")
        return history

    async def _introduce(self, run: Run, history: History, toolset: Toolset) -> None:
        inner = Scope(run, run.scope, run.scope.requires, step_id=f"{run.id}.instructions")
        token = current_scope.set(inner)  # No resume could find its way back into a template's tool call.
        try:
            kept, known = self.memory_of(run.thread.principal), history.instructions
            instructions = await system_prompt.instructions(
                self.agent, lambda: run.file_policy, run.workspace, self.skill, kept, self.window, known
            )
        finally:
            current_scope.reset(token)
        if self.more_instructions:
            content = f"{instructions.content}\n\n{self.more_instructions}".strip()
            instructions = entries.Instructions(content, "", instructions.notes)
        if instructions != history.instructions:
            run.emit(instructions)
        for message in self.earlier:
            if isinstance(message, str):
                run.emit(AgentMessage(message))
                run.emit(Reply(entries.CLIENT, "end", (), entries.Usage(), 0))
            elif message.content.strip() or message.attachments:
                run.emit(message)
        if toolset.touches_files:  # The workdir's own would otherwise cost the first call a round trip.
            agents_md.show(run, history, [run.file_policy.workdir])
        run.emit(self.message)

    async def _ask_model(self, run: Run, history: History, toolset: Toolset, repairing: bool) -> tuple[str, Reply]:
        await run.scope.checkpoint()
        await run.flush()
        settings, offers = self.agent.settings, toolset.offers(run.log.secrets, history.found)
        schema = run.log.secrets.redact_data(self.message.schema) if repairing or not offers else None
        beside = len(history.instructions.content) + toolset.size

        async def attempt() -> tuple[str, Reply]:
            turn = ModelRequest(
                history.instructions.content, history.messages, offers, self.params, history.encoding_cache, schema
            )
            return await ask(run, self.models, turn, settings.retry, history.size + beside)

        if (window := self.window) and compaction.is_due(history, window, beside, self.params.max_tokens):
            await compaction.compact(run, history, self.models, settings, window)
        for _ in range(1 if self.window else GUESSES):
            try:
                return await attempt()
            except ContextOverflow:
                # Whatever was said of the window, it is smaller than this request.
                window = min(self.window or 1 << 30, history.tokens(beside) * 3 // 4)
                if not await compaction.compact(run, history, self.models, settings, window):
                    raise
        return await attempt()


def set_last_text(scope: Scope, text: str) -> None:
    """A script's text is its last agent message, leaving out those that its tools asked for."""
    for above in scope.lineage():
        if above.call_id:
            return
        above.run.text = text


def _incomplete(reply: Reply, text: str) -> IncompleteReply:
    said = f"refused, or its provider filtered the reply. {clip(text)}".strip()
    if reply.stop == "length":
        said = "reached its token limit in mid-reply. Raise params.max_tokens, or ask for less."
    return IncompleteReply(f"{reply.model} {said}", text, reply.stop)
