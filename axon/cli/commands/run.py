"""The commands that start a run, or carry one on: `run`, `call`, `approve`, `reject` and `resume`."""

import asyncio
import os
import sys
from argparse import Namespace
from pathlib import Path
from typing import Any

from axon.catalog.config import no_project
from axon.cli.choose_project import choose
from axon.cli.parsing.parser import UsageError
from axon.cli.terminal import signals
from axon.cli.terminal.output import Output
from axon.contracts.parameters import Parameters
from axon.contracts.validator import ValidationError
from axon.core.entries import LaunchOptions
from axon.core.errors import AxonError, Cancelled, ConfigError, Rejected
from axon.core.json import as_text
from axon.core.settings import Budget
from axon.runs.run import BaseRun
from axon.runs.spec import RunSpec
from axon.runtime.open_project import OpenProject, current_project
from axon.runtime.start_context import StartContext
from axon.runtime.start_script import prepare_script
from axon.runtime.tool_proxy import prepare_call
from axon.views.summary import Report


class HelpShown(Exception):
    pass


def main(options: Namespace) -> int:
    output = Output(options)
    try:
        return asyncio.run(_execute(options, output))
    except HelpShown:
        return 0
    except (AxonError, UsageError) as error:
        options.json = options.json or "--json" in options.rest  # It failed before those words were parsed.
        return output.fail(error if isinstance(error, AxonError) else ConfigError(str(error)))


async def _execute(options: Namespace, output: Output) -> int:
    signals.before_run()
    cwd = Path.cwd()
    project = choose(options)
    project.owns_process = True
    async with project:
        output.redact = project.secrets.redact
        if options.command in ("approve", "reject"):
            return await _decide(project, options, output)
        if options.command == "resume":
            return await _resume(project, options, output)
        if options.command == "run" and options.script is None:
            return await _turn(project, options, cwd, output)
        spec, launch = await _plan(project, options, cwd)
        reads_input = options.command == "run" and options.interactive and project.scripts.get(spec.name).reads_input
        context = _context(options, output, launch, stdin_is_free=not reads_input)
        return await _start(project, spec, context, options, output)


async def _decide(project: OpenProject, options: Namespace, output: Output) -> int:
    from axon.cli.terminal.host import user
    from axon.runtime.approvals import decide

    approved = options.command == "approve"
    context = _context(options, output, None, stdin_is_free=True)
    by = options.by or user()
    run = await decide(
        project,
        options.approvals,
        approved=approved,
        by=by,
        reason=options.reason,
        force=options.force,
        context=context,
    )
    code = await _follow(run, output)
    return 0 if not approved and isinstance(run.error, Rejected) else code  # That is what was asked for.


async def _resume(project: OpenProject, options: Namespace, output: Output) -> int:
    from axon.runtime.approvals import expire
    from axon.runtime.resume import ResumeOptions, resume
    from axon.store import inbox

    context = _context(options, output, None, stdin_is_free=True)
    how = ResumeOptions(force=options.force, limits=_limits(options), context=context)
    expire(project.log)
    code = 0
    for run_id in inbox.due_roots(project.log) if options.due else [options.run]:
        try:
            run = resume(project, run_id, how)
        except AxonError as error:
            code = output.fail(error)
            continue
        code = await _follow(run, output) or code
        if isinstance(run.error, Cancelled):
            break
    return code


def _context(options: Namespace, output: Output, launch: LaunchOptions | None, *, stdin_is_free: bool) -> StartContext:
    host = None
    if options.interactive:
        from axon.cli.terminal.host import TerminalHost

        host = TerminalHost(stdin_is_free=stdin_is_free)
        host.aside = output.aside
    return StartContext(launch=launch, host=host, echo=output.echo)


async def _start(project: OpenProject, spec: RunSpec, context: StartContext, options: Namespace, output: Output) -> int:
    if not options.queue:
        return await _follow(project.start(spec, context), output)
    if options.interactive:
        raise ConfigError("A queued run has no terminal to ask on. Drop -i or --queue.")
    from axon.workers.queue import queue_of

    run_id = queue_of(project).submit(spec, context.launch or project.launch)
    first, report = next(project.log.read_tree(run_id)), Report()
    report.add(first)
    output.show(as_text(report.summary() if options.json else first if options.jsonl else run_id))
    return 0


async def _follow(run: BaseRun, output: Output) -> int:
    current_project().supervisor.sync_calls.exits_on_cancel = True
    output.watch(run)
    signals.watch(run)
    await run.wait()
    return output.finish(run)


async def _turn(project: OpenProject, options: Namespace, cwd: Path, output: Output) -> int:
    from axon.cli.terminal.stdin import message
    from axon.runtime.start_turn import prepare_turn

    launch = read_launch(project, options, cwd)
    agent = project.agents.get(options.agent, launch)
    context = _context(options, output, launch, stdin_is_free=options.stdin is False)
    text = message(options.prompt, options.stdin)
    if options.dry_run:
        from axon.cli.commands.dry_run import preview

        output.show(await preview(project, agent, launch, text, options))
        return 0
    turn = prepare_turn(
        project, text, None, {"agent": options.agent, "thread": options.thread, "skill": options.skill}, launch
    )
    output.streams = agent.settings.stream
    return await _start(project, turn.spec(), context, options, output)


async def _plan(project: OpenProject, options: Namespace, cwd: Path) -> tuple[RunSpec, LaunchOptions]:
    named = (options.tool if options.command == "call" else options.script) or ""
    if not project.exists and named.replace("/", ".").partition(".")[0] not in project.modules.all:
        raise no_project()
    if options.command == "call":
        if options.tool is None:
            raise ConfigError(f"Name a tool to call. {project.tools.suggest('')}")
        tool = project.tools.find(options.tool)
        if server := project.tools.servers.get(tool.id.partition(".")[0]):
            tool = await server.find(tool.id)
        args = take_arguments(options, f"axon call {options.tool}", tool.parameters.docs[0], tool.parameters, cwd)
        return prepare_call(project, tool, args, options.thread), read_launch(project, options, cwd)
    script = project.scripts.get(options.script)
    parameters, description = project.scripts.parameters(script), project.scripts.description(script)
    args = take_arguments(options, f"axon run -s {script.name}", description, parameters, cwd)
    for_turns = options.agent, options.skill, options.dry_run, options.user
    if any(for_turns) or options.prompt is not None or options.stdin is not None:
        raise ConfigError(
            "-s runs a script, which takes no AGENT, -p, --stdin, --skill, --user or --dry-run. "
            "Pass it flags of its own."
        )
    launch = read_launch(project, options, cwd, keep_input=(script.durable or options.queue) and script.reads_input)
    return prepare_script(project, script.name, args, options.thread), launch


def take_arguments(
    options: Namespace, command: str, description: str, parameters: Parameters, cwd: Path
) -> dict[str, Any]:
    """Takes the target's own flags out of `options.rest`, and parses the others as Axon's."""
    if not options.rest and not parameters.named:
        return {}
    from axon.cli.parsing import script_flags

    try:
        values, left = script_flags.take(options.rest, parameters, cwd)
        if "--help" in left or "-h" in left:
            print(script_flags.describe(command, description, parameters))
            raise HelpShown
        # A stray word would pass for the command's one positional argument.
        target = "tool" if options.command == "call" else "agent"
        before = getattr(options, target)
        _, strays = options.parser.parse_known_args(left, options)
        options.rest = []
        word = getattr(options, target)
        setattr(options, target, before)
        if strays or word not in (None, before):
            ours = [flag for action in options.parser._actions for flag in action.option_strings]
            raise ValidationError(script_flags.unknown(strays[0] if strays else word, parameters, ours))
        parameters.validate(values, script_flags.flag)
    except ValidationError as error:
        message = str(error) if str(error).endswith((".", "?")) else f"{error}."
        raise ConfigError(f"{message[0].upper()}{message[1:]} See `{command} --help`.") from None
    return values


def read_launch(project: OpenProject, options: Namespace, cwd: Path, *, keep_input: bool = False) -> LaunchOptions:
    workdir = (cwd / options.workdir).resolve() if options.workdir else None
    if workdir and not workdir.is_dir():
        raise ConfigError(f"--workdir names {workdir}, which is not a folder.")
    piped = None
    if keep_input and sys.stdin and not sys.stdin.isatty():  # The pipe will be gone when the script is resumed.
        from axon.cli.terminal.stdin import read

        piped = read()
    agents = project.launch.agents
    if folder := getattr(options, "agents_dir", None):  # After a script's name, it is parsed only now.
        agents = tuple(dict.fromkeys([str((cwd / os.path.expanduser(folder)).resolve()), *agents]))
    return LaunchOptions(
        workdir=str(workdir) if workdir else None,
        model=options.model,
        any_lifecycle=options.any_lifecycle,
        exclusive=options.exclusive,
        lock=options.lock,
        limits=_limits(options),
        stdin=piped,
        cwd=str(cwd),
        agents=agents,
        root=project.launch.root,
    )


def _limits(options: Namespace) -> Budget:
    return Budget(max_tokens=options.max_tokens, max_seconds=options.timeout)
