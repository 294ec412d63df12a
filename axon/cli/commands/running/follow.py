"""What the commands with a run share: opening the project, and following the run to its end."""

import asyncio
from argparse import Namespace
from collections.abc import Awaitable, Callable
from pathlib import Path

from axon.cli.choose_project import choose_project
from axon.cli.parsing.parser import UsageError
from axon.cli.terminal import signals
from axon.cli.terminal.output import Output
from axon.core.entries import LaunchOptions
from axon.core.errors import AxonError, ConfigError
from axon.runs.run import BaseRun, Run
from axon.runtime.open_project import OpenProject
from axon.runtime.start_context import StartContext


class Invocation:
    """One use of a command, with its project open. `cwd` is the folder that the command was typed in."""

    def __init__(self, project: OpenProject, options: Namespace, output: Output, cwd: Path) -> None:
        self.project = project
        self.options = options
        self.output = output
        self.cwd = cwd
        self.stopper = signals.Stopper()

    def start_context(self, launch: LaunchOptions | None, *, stdin_is_free: bool) -> StartContext:
        """Returns the context for a run. With -i, the person at the terminal is its host."""
        host = None
        if self.options.interactive:
            from axon.cli.terminal.host import TerminalHost

            host = TerminalHost(self.output.paused, stdin_is_free=stdin_is_free)
        return StartContext(launch=launch, host=host, echo=self.output.echo, stays=self.options.wait)

    async def follow(self, run: BaseRun) -> int:
        """Shows a run until it ends or parks, and returns the exit code."""
        self.watch(run)
        return await self.finish(run)

    def watch(self, run: BaseRun) -> None:
        """Begins to show a run that has just been started, and lets a signal stop it."""
        self.project.supervisor.sync_calls.exits_on_cancel = True
        self.output.watch(run)
        self.stopper.watch(run)

    async def finish(self, run: BaseRun) -> int:
        """Waits for a watched run to end or park, and returns the exit code."""
        await run.wait()
        evaluation = run.tree.launch.evaluation if isinstance(run, Run) else None
        if evaluation and evaluation.has_file and not run.error:
            from axon.cli.reports.evals import finish_eval

            return finish_eval(self.output, run, run.value)
        if evaluation and evaluation.has_replays and not run.error:
            from axon.cli.reports.replays import finish_replays

            return finish_replays(self.output, run)
        return self.output.finish(run)


Handler = Callable[[Invocation], Awaitable[int]]


def invoke(options: Namespace, handler: Handler) -> int:
    """Runs a command's handler in the open project, reports its errors, and returns the exit code."""
    output = Output(options)
    try:
        return asyncio.run(_in_project(options, output, handler))
    except (AxonError, UsageError) as error:
        if "--json" in options.rest:  # It failed before the words after the target's name were parsed.
            options.json = True
        return output.fail(error if isinstance(error, AxonError) else ConfigError(str(error)))


async def _in_project(options: Namespace, output: Output, handler: Handler) -> int:
    signals.before_run()
    cwd = Path.cwd()  # Opening a project changes it.
    project = choose_project(options)
    project.owns_process = True
    async with project:
        output.redact = project.secrets.redact
        return await handler(Invocation(project, options, output, cwd))
