"""`axon chat`: a prompt, slash commands, and one run for each message."""

import asyncio
import shlex
import sys
from argparse import Namespace
from collections import deque
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from msgspec.structs import replace
from rich.console import Console

from axon.cli.choose_project import choose_project
from axon.cli.commands.running.launch import read_launch
from axon.cli.parsing import script_flags
from axon.cli.parsing.flag_help import format_help
from axon.cli.parsing.flag_schema import flag_name
from axon.cli.terminal import signals
from axon.cli.terminal.chat_input import KEYS_HELP, open_prompt
from axon.cli.terminal.chat_view import ChatView
from axon.cli.terminal.host import TerminalHost
from axon.cli.terminal.output import Output, format_error
from axon.cli.terminal.progress import format_usage
from axon.contracts.validator import ValidationError
from axon.core.entries import AttachmentRef, End, Entry, Joined, Usage, UserMessage
from axon.core.errors import AxonError, Cancelled, ConfigError, Interrupted, Parked, suggest
from axon.core.ids import OPERATOR, lineage
from axon.core.json import as_text, to_jsonable
from axon.runs.debugging.setup import setup as debugging
from axon.runs.run import BaseRun
from axon.runs.spec import RunSpec
from axon.runtime.open_project import OpenProject
from axon.runtime.resume import ResumeOptions, resume
from axon.runtime.start_context import StartContext
from axon.runtime.start_script import prepare_script
from axon.runtime.start_turn import OnBusy, Options, models_of, prepare_turn
from axon.runtime.steering.waking import resume_behind
from axon.runtime.threads.forking import fork
from axon.store import chats, queries
from axon.store.log import Thread
from axon.store.waiting.due import resolve_due
from axon.views.resume_hint import resume_hint
from axon.views.threads import Reader

RECALLED_ENTRIES = 60
COMMANDS = {
    "/retry": "has your last message answered again",
    "/edit": "[TEXT] replaces your last message, and has that answered",
    "/script": "NAME [--ARG VALUE ...] runs a script in this thread",
    "/model": "[PROVIDER/MODEL] shows or changes the model",
    "/cost": "sums up this thread's tokens and cost",
    "/new": "starts a new thread",
    "/help": "shows this",
    "/exit": "leaves, as Ctrl-D does",
}


def main(options: Namespace) -> int:
    output = Output(options)
    try:
        if not (sys.stdin and sys.stdin.isatty() and sys.stdout.isatty()):
            raise ConfigError("axon chat needs a terminal. In a pipe, use: axon run --thread NAME")
        return asyncio.run(_execute(options, output))
    except AxonError as error:
        return output.fail(error)


async def _execute(options: Namespace, output: Output) -> int:
    signals.before_run()
    cwd = Path.cwd()  # Opening a project changes it.
    async with choose_project(options) as project:
        output.redact = project.secrets.redact
        return await Chat(project, options, cwd).run()


class Chat:
    """A conversation with one agent, in one thread at a time."""

    def __init__(self, project: OpenProject, options: Namespace, cwd: Path) -> None:
        self._project = project
        self._agent: str | None = options.agent
        self._cwd = cwd
        self._view = ChatView(Console(file=sys.stdout, highlight=False, emoji=False, markup=False))
        debugging.pause_screen = self._view.paused
        self._host = TerminalHost(self._view.paused, stdin_is_free=True, in_chat=True)
        self._launch = read_launch(project, options, cwd)
        self._exit_code: int | None = None  # Setting it ends the chat.
        scripts = [f"/script {name}" for name in project.scripts.index.names()]
        self._prompt = open_prompt(project, completions=[*COMMANDS, *scripts])
        self._commands_ahead: deque[str] = deque()  # They were typed during a turn, and wait for its end.
        self._going: list[BaseRun] = []  # The runs that are being followed, the oldest first.
        self._joined: set[str] = set()  # The ids of the runs whose message another turn has read.
        self._open_thread(project.log.thread(OPERATOR, options.thread))

    async def run(self) -> int:
        """Reads and handles lines until the user leaves, and returns the exit code."""
        view = self._view
        view.console.print(f"{self._agent or self._project.root.name} · {self._model_name()} · /help", style="dim")
        await self._pick_up_thread()
        while self._exit_code is None:
            try:
                line = await self._next_line()
                if line.strip():
                    await self._handle(line.strip("\n"))
            except KeyboardInterrupt:
                view.note("Ctrl-D or /exit leaves.")
            except EOFError:
                break
            except AxonError as error:
                self._show_error(error)
        self._show_how_to_return()
        return self._exit_code or 0

    async def _next_line(self) -> str:
        """Returns a line that the last turn has left over, or else one from the prompt."""
        draft = self._view.draft
        if self._commands_ahead:
            line = self._commands_ahead.popleft()
        elif not draft.lines.empty():
            line = draft.lines.get_nowait()
        else:
            return await self._read_line(begun=draft.take_text())
        self._view.user_message(line)
        return line

    async def _read_line(self, begun: str) -> str:
        self._view.console.print()
        return await self._prompt.prompt_async([("bold ansicyan", "> ")], default=begun, set_exception_handler=False)

    def _open_thread(self, thread: Thread) -> None:
        self._thread = thread
        self._view.thread_id = thread.id

    def _start_context(self) -> StartContext:
        return StartContext(launch=self._launch, thread=self._thread, host=self._host, echo=self._view.echo)

    def _model_name(self, chosen: str | None = None) -> str:
        """Returns the name of the model in use, or of `chosen`. It raises if that model cannot be used."""
        agent = self._project.agents.get(self._agent, self._launch)
        return models_of(self._project, agent, chosen or self._launch.model)[0].name

    async def _pick_up_thread(self) -> None:
        """Shows the end of an existing thread, and resumes its parked runs so that they ask here, or say why not."""
        log = self._project.log
        thread = queries.thread(log, self._thread.id)
        if not thread:
            return
        for entry in list(log.read_thread(thread.id, max(thread.seq - RECALLED_ENTRIES, 0))):
            if entry.type == "user:message":
                self._view.user_message(entry.payload.content)
            else:
                self._view.add(entry)
        resolve_due(log)
        for run_id in sorted(queries.roots_parked_in_thread(log, thread.id)):
            try:
                await self._follow(resume(self._project, run_id, ResumeOptions(context=self._start_context())))
                behind = resume_behind(self._project, run_id, self._start_context())
                while self._exit_code is None and (run := next(behind, None)):
                    await self._follow(run)
            except AxonError as error:
                self._show_error(error)

    def _leave_deleted_thread(self) -> None:
        log = self._project.log
        if self._thread.must_exist and not queries.thread(log, self._thread.id):
            self._open_thread(log.thread(OPERATOR, self._thread.name))
            self._view.note("The thread has been deleted. This is a new one.")

    async def _handle(self, line: str) -> None:
        self._leave_deleted_thread()
        if _is_command(line):
            command, *rest = line.split(maxsplit=1)
            await self._run_command(command, "".join(rest).strip())
        else:
            await self._follow(self._start(self._turn(_as_message(line))))

    def _turn(self, message: str, attachments: Sequence[AttachmentRef] = (), on_busy: OnBusy = "queue") -> RunSpec:
        options = Options(agent=self._agent, attachments=attachments, on_busy=on_busy, from_user=True)
        return prepare_turn(self._project, message, None, options, self._launch).spec()

    def _start(self, spec: RunSpec) -> BaseRun:
        return self._project.start(spec, self._start_context())

    async def _run_command(self, command: str, argument: str) -> None:
        if command == "/retry":
            id, message = self._last_message()
            await self._replace(id, self._turn(message.content, message.attachments))
        elif command == "/edit":
            id, message = self._last_message()
            text = argument or await self._read_line(begun=message.content)
            await self._replace(id, self._turn(text, message.attachments))
        elif command == "/script":
            await self._run_script(argument)
        elif command == "/model":
            name = self._model_name(argument)
            if argument:
                self._launch = replace(self._launch, model=argument)
            self._view.note(f"The model is {name}.")
        elif command == "/cost":
            self._view.note(f"This thread: {format_usage(self._thread_usage())}.")
        elif command == "/new":
            self._open_thread(self._project.log.thread(OPERATOR))
            self._view.note("This is a new thread.")
        elif command == "/help":
            lines = [f"{name:<8} {about}" for name, about in COMMANDS.items()]
            self._view.note("\n".join([*lines, KEYS_HELP]))
        elif command in ("/exit", "/quit"):
            self._exit_code = 0
        else:
            raise ConfigError(f"There is no command {command}. {suggest(command, COMMANDS)}")

    def _last_message(self) -> tuple[str, UserMessage]:
        """Returns the thread's last message that is neither the agent's nor Axon's, with its entry's id."""
        for entry in self._project.log.read_backwards(self._thread.id, ["user:message"]):
            if isinstance(entry.payload, UserMessage) and not entry.payload.repair:
                return entry.id, entry.payload
        raise ConfigError("This thread has no message yet. Send one first.")

    async def _replace(self, message_id: str, turn: RunSpec) -> None:
        """Goes on in a new version of the thread, which has a new turn in place of a message and all after it."""
        log = self._project.log
        old = queries.find_thread(log, self._thread.id, OPERATOR)
        new = await fork(self._project, Reader(log, OPERATOR), old, message_id, version=True)
        self._open_thread(log.thread(OPERATOR, new.name or new.id))
        await self._follow(self._start(turn))

    async def _run_script(self, text: str) -> None:
        try:
            name, *words = shlex.split(text) or [""]
            args = self._read_script_arguments(name, words)
        except ValueError as error:
            raise ConfigError(f"/script: {error}.") from None
        if args is None:
            return
        run = self._start(prepare_script(self._project, name, args, None))
        await self._follow(run)
        if run.value is not None and run.value != run.text:
            self._view.result(self._project.secrets.redact(as_text(to_jsonable(run.value))))

    def _read_script_arguments(self, name: str, words: list[str]) -> dict[str, Any] | None:
        """Returns a script's arguments, or None if its help was shown instead."""
        scripts = self._project.scripts
        if not name:
            raise ValidationError(f"name a script. {suggest('', scripts.index.names())}".rstrip("."))
        script = scripts.get(name)
        parameters = scripts.parameters(script)
        values, left = script_flags.take(words, parameters, self._cwd)
        if "--help" in left:
            self._view.note(format_help(f"/script {name}", scripts.description(script), parameters))
            return None
        if left:
            raise ValidationError(script_flags.describe_unknown(left[0], parameters).rstrip("."))
        parameters.validate(values, flag_name)
        return values

    async def _follow(self, run: BaseRun) -> None:
        """Shows a run to its end, and so each steer that is typed meanwhile. Ctrl-C stops the oldest of them."""
        self._watch(run)
        with self._view.running(takes_typing=run.kind == "turn"):
            while self._going and self._exit_code is None:
                oldest = self._going[0]
                with signals.watching(oldest, before_exit=self._view.stop):
                    while oldest in self._going:
                        await self._take_next_event()

    def _watch(self, run: BaseRun) -> None:
        self._going.append(run)
        run.listeners.append(self._on_entry)

    async def _take_next_event(self) -> None:
        """Waits until a line is typed or a run ends, and acts on that."""
        typed = asyncio.create_task(self._view.draft.lines.get())
        events: list[asyncio.Future[Any]] = [typed, *(run.delivered for run in self._going)]
        await asyncio.wait(events, return_when=asyncio.FIRST_COMPLETED)
        if typed.done():
            self._take_typed(typed.result().strip("\n"))
        typed.cancel()
        await asyncio.sleep(0)  # A question that was cancelled with a run gives the terminal back first.
        self._show_ended_runs()

    def _take_typed(self, line: str) -> None:
        """Sends a line that was typed during a turn as a steer. A command has to wait."""
        self._prompt.history.append_string(line)
        if _is_command(line):
            self._commands_ahead.append(line)
            self._view.note(f"{line.split()[0]} waits for the end of this turn.")
            return
        try:
            run = self._start(self._turn(_as_message(line), on_busy="steer"))
        except AxonError as error:
            self._show_error(error)
            return
        self._watch(run)
        self._view.steer(run.id, line)

    def _on_entry(self, entry: Entry, position: int, size: int) -> None:
        if isinstance(entry.payload, Joined):
            self._joined.add(entry.run_id)
        elif isinstance(entry.payload, UserMessage):  # The last turn's error belongs above the next turn's message.
            self._show_ended_runs()
        self._view.add(entry)

    def _show_ended_runs(self) -> None:
        for run in [run for run in self._going if run.delivered.done()]:
            self._going.remove(run)
            self._show_outcome(run)

    def _show_outcome(self, run: BaseRun) -> None:
        if isinstance(run.error, Interrupted):
            self._exit_code = run.error.exit_code
        elif run.error and run.id not in self._joined:  # A steer that has joined only repeats its turn's error.
            self._show_error(run.error)
            if hint := resume_hint(run):
                self._view.note(hint.rstrip())

    def _show_error(self, error: BaseException) -> None:
        text = self._project.secrets.redact(format_error(error, prefix="") or str(error)).rstrip()
        self._view.note(text, "yellow" if isinstance(error, Cancelled | Parked) else "red")

    def _show_how_to_return(self) -> None:
        if not queries.thread(self._project.log, self._thread.id):  # Nothing was said, so nothing was stored.
            return
        words = ["axon", "chat"]
        if self._agent:
            words.append(self._agent)
        words += ["--thread", self._thread.name or self._thread.id]
        self._view.note(f"To go on: {shlex.join(words)}")

    def _thread_usage(self) -> Usage:
        """Sums the outermost runs' usage, in all versions. A run's last closing entry includes its children's."""
        log = self._project.log
        thread = queries.thread(log, self._thread.id)
        versions = chats.versions(log, thread.chat_id) if thread else []
        entries = (entry for version in versions for entry in log.read_thread(version, 0))
        usage_of = {entry.run_id: entry.payload.usage for entry in entries if isinstance(entry.payload, End)}
        outermost = [run_id for run_id in usage_of if usage_of.keys().isdisjoint(lineage(run_id)[1:])]
        return sum((usage_of[run_id] for run_id in outermost), Usage())


def _is_command(line: str) -> bool:
    first_word = line.split(maxsplit=1)[0]
    return first_word.startswith("/") and "/" not in first_word[1:]  # A path is not a command.


def _as_message(line: str) -> str:
    return line[1:] if line.startswith("//") else line
