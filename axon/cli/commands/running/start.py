"""The commands that start a run: `run` and `call`."""

from argparse import Namespace
from typing import Any

from axon.catalog.config import no_project
from axon.cli.commands.running.follow import Invocation, invoke
from axon.cli.commands.running.launch import read_launch, read_principal
from axon.contracts.parameters import Parameters
from axon.core.errors import ConfigError
from axon.core.json import as_text
from axon.runs.spec import RunSpec
from axon.runtime.api.principal import act_as
from axon.runtime.open_project import OpenProject
from axon.runtime.start_context import StartContext
from axon.runtime.start_script import prepare_script
from axon.runtime.tool_proxy import prepare_call
from axon.views.summary import Report


def main(options: Namespace) -> int:
    if options.command == "call":
        return invoke(options, _call_tool)
    if options.script is not None:
        return invoke(options, _run_script)
    return invoke(options, _run_turn)


async def _call_tool(invocation: Invocation) -> int:
    project = invocation.project
    options = invocation.options
    _check_has_project(project, options.tool or "")
    if options.tool is None:
        raise ConfigError(f"Name a tool to call. {project.tools.suggest('')}")
    tool = project.tools.find(options.tool)
    if server := project.tools.servers.get(tool.id.partition(".")[0]):
        tool = await server.find(tool.id)

    args = _read_arguments(invocation, f"axon call {options.tool}", tool.parameters.docs[0], tool.parameters)
    if args is None:
        return 0
    spec = prepare_call(project, tool, args, options.thread)
    launch = read_launch(project, options, invocation.cwd)
    return await _start(invocation, spec, invocation.start_context(launch, stdin_is_free=True))


async def _run_script(invocation: Invocation) -> int:
    project = invocation.project
    options = invocation.options
    _check_has_project(project, options.script)
    script = project.scripts.get(options.script)
    parameters = project.scripts.parameters(script)

    args = _read_arguments(invocation, f"axon run -s {script.name}", project.scripts.description(script), parameters)
    if args is None:
        return 0
    _check_no_turn_options(options)
    keep_input = (script.durable or options.queue) and script.reads_input
    launch = read_launch(project, options, invocation.cwd, keep_input=keep_input)
    spec = prepare_script(project, script.name, args, options.thread)
    reads_input = options.interactive and script.reads_input
    return await _start(invocation, spec, invocation.start_context(launch, stdin_is_free=not reads_input))


async def _run_turn(invocation: Invocation) -> int:
    from axon.cli.terminal.stdin import read_message
    from axon.runtime.start_turn import Options, prepare_turn

    project = invocation.project
    options = invocation.options
    launch = read_launch(project, options, invocation.cwd)
    agent = project.agents.get(options.agent, launch)
    context = invocation.start_context(launch, stdin_is_free=options.stdin is False)
    message = read_message(options.prompt, options.stdin)
    files = [invocation.cwd / path for path in options.attach or ()]
    if options.dry_run:
        from axon.cli.commands.running.dry_run import preview

        invocation.output.show(await preview(project, agent, launch, message, files, options))
        return 0

    request = Options(agent=options.agent, thread=options.thread, skill=options.skill, attachments=files)
    turn = prepare_turn(project, message, None, request, launch)
    invocation.output.streams = agent.settings.stream
    return await _start(invocation, turn.spec(), context)


def _check_has_project(project: OpenProject, target: str) -> None:
    """Only a module's scripts and tools can run with no project."""
    module_name = target.replace("/", ".").partition(".")[0]
    if not project.exists and module_name not in project.modules.all:
        raise no_project()


def _check_no_turn_options(options: Namespace) -> None:
    has_input = options.prompt is not None or options.stdin is not None or options.attach
    if has_input or options.agent or options.skill or options.dry_run or options.user:
        raise ConfigError(
            "-s runs a script, which takes no AGENT, -p, --stdin, --attach, --skill, --user or --dry-run. "
            "Pass it flags of its own."
        )


def _read_arguments(
    invocation: Invocation, command: str, description: str, parameters: Parameters
) -> dict[str, Any] | None:
    """Returns the arguments of the script or tool, or None if its help was printed instead."""
    if not invocation.options.rest and not parameters.named:
        return {}
    from axon.cli.parsing.target import read_target_flags

    return read_target_flags(invocation.options, command, description, parameters, invocation.cwd)


async def _start(invocation: Invocation, spec: RunSpec, context: StartContext) -> int:
    with act_as(read_principal(invocation.options)):
        if invocation.options.queue:
            await _enqueue(invocation, spec, context)
            return 0
        run = invocation.project.start(spec, context)
    return await invocation.follow(run)


async def _enqueue(invocation: Invocation, spec: RunSpec, context: StartContext) -> None:
    project = invocation.project
    options = invocation.options
    if options.interactive:
        raise ConfigError("A queued run has no terminal to ask on. Drop -i or --queue.")
    if options.wait:
        raise ConfigError("A queued run goes on in a worker, and not in this command. Drop --wait or --queue.")
    from axon.workers.queue import queue_of

    run_id = queue_of(project).submit(await spec.for_queue(), context.launch or project.launch)
    first_entry = next(project.log.read_tree(run_id))
    if options.json:
        report = Report()
        report.add(first_entry)
        invocation.output.show(as_text(report.summary()))
    elif options.jsonl:
        invocation.output.show(as_text(first_entry))
    else:
        invocation.output.show(run_id)
