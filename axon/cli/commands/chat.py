"""`axon chat`: a prompt, slash commands, and one run for each line."""

import asyncio
import shlex
import signal
import sys
from argparse import Namespace
from pathlib import Path

from msgspec.structs import replace
from prompt_toolkit import PromptSession
from prompt_toolkit.completion import WordCompleter
from prompt_toolkit.history import FileHistory
from prompt_toolkit.key_binding import KeyBindings, KeyPressEvent
from prompt_toolkit.shortcuts import CompleteStyle
from rich.console import Console

from axon.cli.choose_project import choose
from axon.cli.commands.run import read_launch
from axon.cli.parsing import script_flags
from axon.cli.terminal import signals
from axon.cli.terminal.chat_view import View
from axon.cli.terminal.host import TerminalHost
from axon.cli.terminal.output import Output, explain
from axon.cli.terminal.progress import spent
from axon.contracts.validator import ValidationError
from axon.core.entries import End, Usage
from axon.core.errors import AxonError, Cancelled, ConfigError, Interrupted, suggest
from axon.core.ids import OPERATOR, lineage, root_of
from axon.core.json import as_text, to_jsonable
from axon.runs.run import BaseRun
from axon.runtime.open_project import OpenProject
from axon.runtime.resume import ResumeOptions, resume
from axon.runtime.start_context import StartContext
from axon.runtime.start_script import prepare_script
from axon.runtime.start_turn import models_of, prepare_turn
from axon.store import queries
from axon.store.state_folder import make_private

RECALLED_ENTRIES = 60
COMMANDS = {
    "/script": "NAME [--ARG VALUE ...] runs a script in this thread",
    "/model": "[PROVIDER/MODEL] shows or changes the model",
    "/cost": "sums up this thread's tokens and cost",
    "/new": "starts a new thread",
    "/help": "shows this",
    "/exit": "leaves, as Ctrl-D does",
}
_KEYS = "Enter sends. Alt-Enter, Ctrl-J or a \\ at the end starts a new line. Start with // to send a /."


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
    cwd = Path.cwd()
    async with choose(options) as project:
        output.redact = project.secrets.redact
        return await Chat(project, options, cwd).talk()


class Chat:
    def __init__(self, project: OpenProject, options: Namespace, cwd: Path) -> None:
        self._project, self._agent, self._cwd = project, options.agent, cwd
        self._view = View(Console(file=sys.stdout, highlight=False, emoji=False, markup=False))
        host = TerminalHost(stdin_is_free=True, in_chat=True)
        host.aside = self._view.aside
        self._host = host
        self._launch = read_launch(project, options, cwd)
        self._enter(options.thread)
        self._code: int | None = None

    async def talk(self) -> int:
        view, session = self._view, _session(self._project)
        view.console.print(f"{self._agent or self._project.root.name} · {self._model_name()} · /help", style="dim")
        await self._recall()
        while self._code is None:
            view.console.print()
            try:
                line = await session.prompt_async([("bold ansicyan", "> ")], set_exception_handler=False)
                if line.strip():
                    await self._obey(line.strip("\n"))
            except KeyboardInterrupt:
                view.note("Ctrl-D or /exit leaves.")
            except EOFError:
                break
            except AxonError as error:
                self._complain(error)
        if queries.thread(self._project.log, self._thread.id):
            words = ["axon", "chat", *filter(None, [self._agent]), "--thread", self._thread.name or self._thread.id]
            view.note(f"To go on: {shlex.join(words)}")
        return self._code or 0

    def _enter(self, name: str | None) -> None:
        self._thread = self._project.log.thread(OPERATOR, name)
        self._view.thread_id = self._thread.id

    def _context(self) -> StartContext:
        return StartContext(launch=self._launch, thread=self._thread, host=self._host, echo=self._view.echo)

    def _model_name(self, chosen: str | None = None) -> str:
        launch = self._launch
        return models_of(self._project, self._project.agents.get(self._agent, launch), chosen or launch.model)[0].name

    async def _recall(self) -> None:
        """Shows how the thread ended and, if it is parked, asks what it waits for."""
        log, view = self._project.log, self._view
        if not (row := queries.thread(log, self._thread.id)):
            return
        for entry in list(log.read_thread(row.id, max(row.seq - RECALLED_ENTRIES, 0))):
            view.said(entry.payload.content) if entry.type == "user:message" else view.add(entry)
        for parked in {root_of(id) for id in queries.unfinished(log, "awaiting_approval", row.id)}:
            try:
                await self._follow(resume(self._project, parked, ResumeOptions(context=self._context())))
            except AxonError as error:
                self._complain(error)

    async def _obey(self, line: str) -> None:
        command, *rest = line.split(maxsplit=1)
        argument, view = "".join(rest).strip(), self._view
        if not command.startswith("/") or "/" in command[1:]:  # A path is no command.
            message = line[1:] if line.startswith("//") else line
            turn = prepare_turn(self._project, message, None, {"agent": self._agent}, self._launch)
            await self._follow(self._project.start(turn.spec(), self._context()))
        elif command == "/script":
            await self._script(argument)
        elif command == "/model":
            name = self._model_name(argument)
            if argument:
                self._launch = replace(self._launch, model=argument)
            view.note(f"The model is {name}.")
        elif command == "/cost":
            view.note(f"This thread: {spent(self._usage())}.")
        elif command == "/new":
            self._enter(None)
            view.note("This is a new thread.")
        elif command == "/help":
            view.note("\n".join([*(f"{name:<8} {about}" for name, about in COMMANDS.items()), _KEYS]))
        elif command in ("/exit", "/quit"):
            self._code = 0
        else:
            raise ConfigError(f"There is no command {command}. {suggest(command, COMMANDS)}")

    async def _script(self, text: str) -> None:
        scripts = self._project.scripts
        try:
            name, *words = shlex.split(text) or [""]
            if not name:
                raise ValidationError(f"name a script. {suggest('', scripts.index.names())}".rstrip("."))
            parameters = scripts.parameters(script := scripts.get(name))
            values, left = script_flags.take(words, parameters, self._cwd)
            if "--help" in left:
                text = script_flags.describe(f"/script {name}", scripts.description(script), parameters)
                return self._view.note(text.rpartition("\n\n")[0])
            if left:
                raise ValidationError(script_flags.unknown(left[0], parameters, ()).rstrip("."))
            parameters.validate(values, script_flags.flag)
        except ValueError as error:
            raise ConfigError(f"/script: {error}.") from None
        run = await self._follow(
            self._project.start(prepare_script(self._project, name, values, None), self._context())
        )
        if run.value is not None and run.value != run.text:
            self._view.result(self._project.secrets.redact(as_text(to_jsonable(run.value))))
        return None

    async def _follow(self, run: BaseRun) -> BaseRun:
        run.listeners.append(self._view.add)
        before = {number: signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)}
        signals.watch(run, self._view.stop)
        with self._view.running():
            await run.wait()
            await asyncio.sleep(0)  # A question that was cancelled with it gives the terminal back first.
        for number, handler in before.items():
            signal.signal(number, handler)
        if isinstance(run.error, Interrupted):
            self._code = run.error.exit_code
        elif run.error:
            self._complain(run.error)
        return run

    def _complain(self, error: BaseException) -> None:
        text = self._project.secrets.redact(explain(error) or str(error)).removeprefix("axon: ").rstrip()
        self._view.note(text, "yellow" if isinstance(error, Cancelled) else "red")

    def _usage(self) -> Usage:
        """A run's last closing entry holds all that it, and all below it, have used."""
        found = self._project.log.read_thread(self._thread.id, 0)
        ends = {entry.run_id: entry.payload.usage for entry in found if isinstance(entry.payload, End)}
        return sum((usage for id, usage in ends.items() if not ends.keys() & lineage(id)[1:]), Usage())


class _History(FileHistory):
    def __init__(self, project: OpenProject) -> None:
        make_private(project.state)
        (path := project.state / "chat-history").touch(0o600)
        super().__init__(path)
        self._hide = project.secrets.redact

    def store_string(self, string: str) -> None:
        super().store_string(self._hide(string))


def _session(project: OpenProject) -> PromptSession[str]:
    keys = KeyBindings()

    @keys.add("enter")
    def send(event: KeyPressEvent) -> None:
        buffer = event.current_buffer
        if buffer.document.is_cursor_at_the_end and buffer.text.endswith("\\"):
            buffer.delete_before_cursor()
            buffer.newline(copy_margin=False)
        else:
            buffer.validate_and_handle()

    @keys.add("escape", "enter")
    @keys.add("c-j")
    def new_line(event: KeyPressEvent) -> None:
        event.current_buffer.newline(copy_margin=False)

    commands = [*COMMANDS, *(f"/script {name}" for name in project.scripts.index.names())]
    return PromptSession(
        history=_History(project),
        multiline=True,
        key_bindings=keys,
        prompt_continuation="  ",
        completer=WordCompleter(commands, sentence=True),
        complete_style=CompleteStyle.READLINE_LIKE,
        complete_while_typing=False,
    )
