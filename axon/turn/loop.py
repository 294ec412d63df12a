"""The turn loop. `TurnLoop._run` lists a turn's stages, and `TurnLoop._loop` is the loop itself."""

from collections.abc import Callable, Sequence
from contextlib import AsyncExitStack
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from msgspec import Struct
from msgspec.structs import replace

from axon.contracts.validator import ValidationError, Validator
from axon.core.entries import Entry, Instructions, UserMessage
from axon.core.errors import Conflict, TurnLimitError
from axon.core.settings import Budget, Params
from axon.models.registry import Model
from axon.policy.files import Workspace
from axon.policy.rules import Layer
from axon.runs.run import Run
from axon.runs.scope import Scope
from axon.runs.spec import RunSpec
from axon.toolbox.mcp.server import offered
from axon.turn import output_types, system_prompt
from axon.turn.agent import LoadedAgent
from axon.turn.context.history import History
from axon.turn.context.toolset import Toolset
from axon.turn.replies import read_output
from axon.turn.services import TurnServices
from axon.turn.stages import narrowing
from axon.turn.stages.conversation import Conversation
from axon.turn.stages.preamble import write_preamble
from axon.turn.stages.prompter import Prompter
from axon.turn.stages.thread import HeldThread, take_if_free, take_out_of_order, wait_for_own_tree
from axon.turn.stages.window import check_message_fits
from axon.turn.stages.workspace import enter_workspace
from axon.turn.tool_calls import ToolCallRunner

if TYPE_CHECKING:
    from axon.turn.hooks.turn_hooks import TurnHooks
    from axon.turn.memory_stores import MemoryStore


class TurnLoop(Struct, kw_only=True):
    """A turn that is ready to start: one user message, and all that the agent does to answer it."""

    services: TurnServices
    agent: LoadedAgent
    models: list[Model]  # The first choice, and then its fallbacks.
    message: UserMessage
    output: Validator | None  # For `output=`.
    system: str | None  # This and the next two are the request's own options.
    tools: narrowing.Rules | None
    budget: Budget
    params: Params
    layers: tuple[Layer, ...]
    options: dict[str, Any]
    workspace: Workspace
    skill: Path | None
    prepare_sub_agent: Callable[[LoadedAgent, str], RunSpec] | None = None  # None if it may call no sub-agent.
    # These two are for a client that keeps the conversation itself. A text in `earlier` is what the model said.
    earlier: Sequence[UserMessage | str] = ()
    more_instructions: str = ""
    is_screened: bool = False  # `on_input` saw its message before that was queued.

    def spec(self) -> RunSpec:
        """The turn as a run to start."""
        return RunSpec(
            kind="turn",
            name=self.agent.name,
            body=self._run,
            args=self._args_for_resume() or None,
            thread=self.options.get("thread"),
            fresh=self.options.get("fresh", False),
            starts_thread=self.options.get("history") is not None,
            layers=self.layers,
            budget=self.agent.budget.tightened(self.budget),
            tools=self.tools,
            message=self.message,
            steers=self.options.get("on_busy") == "steer",
            screen=self._screen_for_queue if "on_input" in self.services.load_hooks() else None,
        )

    async def _run(self, run: Run) -> Any:
        if self.output:
            self.output = output_types.validator_of(run, self.output)
        hooks = self._hooks(run)
        withheld = hooks.withheld_text if hooks else None
        async with AsyncExitStack() as cleanup:
            enter_workspace(run, self.services, self.agent.settings, self.workspace, cleanup)
            thread = await self._take_thread(run, hooks)
            if not isinstance(thread, HeldThread):
                return await self._follow(run, thread)
            history = thread.history
            toolset = await self._load_toolset(run, hooks)
            await self.models[0].engine()
            if hooks:
                await self._accept_input(run, hooks)
            if not run.saved.messages:
                instructions = await self._render_instructions(run, history)
                check_message_fits(run, self.agent, self.models, instructions.content, self.message)
                write_preamble(run, history, toolset, instructions, self.earlier)
                thread.add_own_message(self.message)
            conversation = self._conversation(thread, toolset, hooks)
            tool_calls = ToolCallRunner(run, self.services.gate, self.agent.settings, toolset, history, cleanup, hooks)
            value = await self._loop(run, conversation, tool_calls)
        if not withheld:
            await self._remember(run)
        return value

    async def _loop(self, run: Run, conversation: Conversation, tool_calls: ToolCallRunner) -> Any:
        while conversation.may_continue:
            await conversation.take_steers()
            reply = await conversation.next_reply()
            await tool_calls.answer(reply.calls, reply.text)
            if not reply.is_final:
                continue
            set_last_text(run.scope, reply.text)
            reply.check_complete()
            if await conversation.take_late_steers():
                continue
            try:
                return read_output(reply.text, self.output) if self.output else reply.text
            except ValidationError as error:
                conversation.ask_for_repair(error)
        raise TurnLimitError(
            f"The model was still calling tools after {conversation.replies} replies. Raise max_turns for more."
        )

    # The thread

    async def _take_thread(self, run: Run, hooks: "TurnHooks | None") -> HeldThread | Entry:
        """The thread, or else the `user:message` with which another turn has read this one's message."""
        withheld = hooks.withheld_text if hooks else None
        if run.saved.messages or withheld:
            return await take_out_of_order(run, self.services, withheld.restore if withheld else None)
        if run.parent and not (run.spec.steers or run.saved.waiting):
            await wait_for_own_tree(run)
        if run.saved.waiting:
            self.message = run.saved.waiting.message
            self.is_screened = True
        take = partial(take_if_free, run, self.services)
        thread = take()
        if self.earlier and (thread is None or thread.history.messages):
            raise Conflict("history= starts a thread, and this one has begun. Leave it out, or name another.")
        if thread:
            return thread
        from axon.turn.steering.sending import Sender

        return await Sender(run, self.services).send(partial(self._screen_for_inbox, run, hooks), take)

    async def _screen_for_inbox(self, run: Run, hooks: "TurnHooks | None") -> UserMessage:
        if hooks and not self.is_screened:
            self.message = await hooks.accept_message(self.message)
            self.is_screened = True
        check_message_fits(run, self.agent, self.models, "", self.message)
        return self.message

    async def _follow(self, run: Run, delivery: Entry) -> Any:
        """Ends as the turn does that has read this one's message."""
        from axon.turn.steering.sending import Sender

        text = await Sender(run, self.services).follow(delivery)
        set_last_text(run.scope, text)
        try:
            return read_output(text, self.output) if self.output else text
        except ValidationError:
            raise Conflict(
                f"The turn {delivery.run_id} has read this message, and its reply does not fit output=. Ask again."
            ) from None

    # Hooks

    def _hooks(self, run: Run | None) -> "TurnHooks | None":
        defined = self.services.load_hooks()
        if not defined:
            return None
        from axon.turn.hooks.turn_hooks import TurnHooks

        return TurnHooks(defined, self.agent.name, run)

    async def _accept_input(self, run: Run, hooks: "TurnHooks") -> None:
        """Replaces all that the caller sent with what the hooks make of it, or made of it before a resume."""
        if run.saved.messages:
            stored = [message for message in run.saved.messages if not message.repair]
            self.message = replace(self.message, content=stored[-1].content)
            return
        if self.more_instructions:
            self.more_instructions = await hooks.input_text(self.more_instructions)
        self.earlier = await hooks.accept_history(self.earlier)
        if not self.is_screened:
            self.message = await hooks.accept_message(self.message)

    def _may_be_withheld(self) -> bool:
        """Whether the hooks may keep this turn's text out of the log. Its first entry is stored before they say."""
        if not self.services.load_hooks():
            return False
        from axon.turn.hooks.own_requests import is_in_hook_or_tool

        return is_in_hook_or_tool()

    async def _screen_for_queue(self) -> UserMessage:
        hooks = self._hooks(run=None)
        assert hooks
        return await hooks.accept_message(self.message)

    # The smaller stages

    async def _load_toolset(self, run: Run, hooks: "TurnHooks | None") -> Toolset:
        """The agent's tools, with those that only a running turn can have: `call_agent`, and its MCP servers'."""
        limits = _tool_limits(run)
        if limits:
            self.agent = narrowing.narrowed(self.agent, limits)
        agent = self.agent
        added = []
        if self.prepare_sub_agent:
            from axon.turn.sub_agents import call_agent_tool

            on_result = hooks.on_result if hooks else None
            added.append(call_agent_tool(self.services, agent, self.prepare_sub_agent, on_result))
        if agent.servers:
            with run.tree.busy(agent):
                added += await offered(agent.servers, run.layers, agent.where(("tools",)))
        if self.tools:
            narrowing.check_served(agent, self.tools, added)
        added = narrowing.kept(added, limits)
        if not added:
            return agent.toolset
        return Toolset([*agent.toolset.chosen, *added], agent.toolset.in_code)

    async def _render_instructions(self, run: Run, history: History) -> Instructions:
        # It has a scope of its own, because no resume could find its way back into a template's tool call.
        with Scope(run, run.scope, run.scope.requires, step_id=f"{run.id}.instructions").entered():
            instructions = await system_prompt.instructions(
                agent=self.agent,
                file_policy=lambda: run.file_policy,
                workspace=run.workspace,
                skill=self.skill,
                memory_store=self.memory_of(run.thread.principal),
                window=self.agent.context_window(self.models[0]),
                previous=history.instructions,
                system=self.system,
                for_one_request=self.system is not None or bool(_tool_limits(run)),
            )
        if not self.more_instructions:
            return instructions
        content = f"{instructions.content}\n\n{self.more_instructions}".strip()
        return Instructions(content, source="", notes=instructions.notes)

    def _conversation(self, thread: HeldThread, toolset: Toolset, hooks: "TurnHooks | None") -> Conversation:
        prompter = Prompter(
            run=thread.run,
            agent=self.agent,
            models=self.models,
            params=self.params,
            schema=self.message.schema,
            history=thread.history,
            toolset=toolset,
            hooks=hooks,
        )
        return Conversation(thread, prompter, self.agent.settings.max_turns)

    async def _remember(self, run: Run) -> None:
        """Adds the task and its result to the agent's memory, if it has one."""
        store = self.memory_of(run.thread.principal)
        if store is None:
            return
        from axon.turn import memory

        task = run.log.secrets.redact(self.message.content)
        result = run.log.secrets.redact(run.text)
        with run.tree.busy(store):
            await memory.append(store, task, result, skip_duplicate=run.is_resumed)

    def memory_of(self, principal: str) -> "MemoryStore | None":
        if not self.agent.settings.memory.enabled:
            return None
        from axon.turn import memory

        return memory.store_for(self.services, self.agent, principal)

    def _args_for_resume(self) -> dict[str, Any]:
        """What a later process needs, beside the message, to go on with this turn."""
        settings = self.agent.settings
        args = {key: self.options[key] for key in ("model", "policy", "skill") if self.options.get(key)}
        if self.system is not None and not self._may_be_withheld():
            args["system"] = self.system
        if self.tools is not None:
            args["tools"] = self.tools
        if self.budget != Budget():
            args["budget"] = self.budget
        if self.params != settings.params:
            args["params"] = self.params
        if settings.workdir or settings.artifacts.dir:
            args["site"] = self.workspace
        return args


def _tool_limits(run: Run) -> list[narrowing.Rules]:
    """The `tools=` of a turn, and of the requests above it."""
    return [each.spec.tools for each in run.lineage if each.spec.tools is not None]


def set_last_text(scope: Scope, text: str) -> None:
    """Makes an agent message the `text` of its run and of the scripts above it, as far up as a tool call."""
    for above in scope.lineage():
        if above.call_id:
            return
        above.run.text = text
