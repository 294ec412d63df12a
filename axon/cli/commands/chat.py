"""`axon chat`: a prompt, slash commands, and one run for each message."""

import asyncio
import shlex
import sys
from argparse import Namespace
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
from axon.core.entries import End, Usage
from axon.core.errors import AxonError, Cancelled, ConfigError, Interrupted, Parked, suggest
from axon.core.ids import OPERATOR, lineage
from axon.core.json import as_text, to_jsonable
from axon.runs.debugging.setup import setup as debugging
from axon.runs.run import BaseRun
from axon.runtime.open_project import OpenProject
from axon.runtime.resume import ResumeOptions, resume
from axon.runtime.start_context import StartContext
from axon.runtime.start_script import prepare_script
from axon.runtime.start_turn import models_of, prepare_turn
from axon.store import queries
from axon.store.waiting.due import resolve_due
from axon.views.resume_hint import resume_hint

RECALLED_ENTRIES = 60
COMMANDS = {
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
        self._open_thread(options.thread)

    async def run(self) -> int:
        """Reads and handles lines until the user leaves, and returns the exit code."""
        view = self._view
        scripts = [f"/script {name}" for name in self._project.scripts.index.names()]
        prompt = open_prompt(self._project, completions=[*COMMANDS, *scripts])
        view.console.print(f"{self._agent or self._project.root.name} · {self._model_name()} · /help", style="dim")
        await self._pick_up_thread()
        while self._exit_code is None:
            view.console.print()
            try:
                line = await prompt.prompt_async([("bold ansicyan", "> ")], set_exception_handler=False)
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

    def _open_thread(self, name: str | None) -> None:
        self._thread = self._project.log.thread(OPERATOR, name)
        self._view.thread_id = self._thread.id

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
            except AxonError as error:
                self._show_error(error)

    async def _handle(self, line: str) -> None:
        first_word, *rest = line.split(maxsplit=1)
        is_command = first_word.startswith("/") and "/" not in first_word[1:]  # A path is not a command.
        if is_command:
            await self._run_command(first_word, "".join(rest).strip())
            return
        message = line[1:] if line.startswith("//") else line
        turn = prepare_turn(self._project, message, None, {"agent": self._agent}, self._launch)
        await self._follow(self._project.start(turn.spec(), self._start_context()))

    async def _run_command(self, command: str, argument: str) -> None:
        if command == "/script":
            await self._run_script(argument)
        elif command == "/model":
            name = self._model_name(argument)
            if argument:
                self._launch = replace(self._launch, model=argument)
            self._view.note(f"The model is {name}.")
        elif command == "/cost":
            self._view.note(f"This thread: {format_usage(self._thread_usage())}.")
        elif command == "/new":
            self._open_thread(None)
            self._view.note("This is a new thread.")
        elif command == "/help":
            lines = [f"{name:<8} {about}" for name, about in COMMANDS.items()]
            self._view.note("\n".join([*lines, KEYS_HELP]))
        elif command in ("/exit", "/quit"):
            self._exit_code = 0
        else:
            raise ConfigError(f"There is no command {command}. {suggest(command, COMMANDS)}")

    async def _run_script(self, text: str) -> None:
        try:
            name, *words = shlex.split(text) or [""]
            args = self._read_script_arguments(name, words)
        except ValueError as error:
            raise ConfigError(f"/script: {error}.") from None
        if args is None:
            return
        run = self._project.start(prepare_script(self._project, name, args, None), self._start_context())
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
        run.listeners.append(self._view.add)
        with signals.watching(run, before_exit=self._view.stop), self._view.running():
            await run.wait()
            await asyncio.sleep(0)  # A question that was cancelled with the run gives the terminal back first.
        if isinstance(run.error, Interrupted):
            self._exit_code = run.error.exit_code
        elif run.error:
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
        """Sums the usage of the outermost runs. A run's last closing entry includes all that its children used."""
        entries = self._project.log.read_thread(self._thread.id, 0)
        usage_of = {entry.run_id: entry.payload.usage for entry in entries if isinstance(entry.payload, End)}
        outermost = [run_id for run_id in usage_of if usage_of.keys().isdisjoint(lineage(run_id)[1:])]
        return sum((usage_of[run_id] for run_id in outermost), Usage())
