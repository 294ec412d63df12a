"""`axon eval NAME`: runs the cases of a file in evals/, or adds one to it."""

from argparse import Namespace

from msgspec.structs import replace

from axon.catalog.config import no_project
from axon.cli.commands.running.follow import Invocation, invoke
from axon.cli.commands.running.launch import read_limits
from axon.core.errors import ConfigError, suggest
from axon.core.json import as_text
from axon.core.tracebacks import shorten
from axon.evals.batch import eval_launch, prepare_eval
from axon.evals.definition import Definition, eval_files
from axon.evals.planning import make_plan


def main(options: Namespace) -> int:
    return invoke(options, _run if options.add is None else _add)


def _load(invocation: Invocation) -> Definition:
    project = invocation.project
    if not project.exists:
        raise no_project()
    if invocation.options.name is None:
        names = eval_files(project).names()
        remedy = suggest("", names) if names else "Make one with `axon new eval NAME`."
        raise ConfigError(f"Name an eval, or pass --replay. {remedy}")
    return Definition(project, invocation.options.name)


async def _run(invocation: Invocation) -> int:
    project = invocation.project
    options = invocation.options
    definition = _load(invocation)
    launch = eval_launch(replace(project.launch, limits=read_limits(options)), definition)
    plan = make_plan(
        project,
        definition,
        launch,
        models=options.models,
        repeat=options.repeat,
        concurrency=options.concurrency,
        minimums=options.min or (),
        against=options.against,
        junit=None if options.junit is None else invocation.cwd / options.junit,
    )
    context = invocation.start_context(launch, stdin_is_free=False)
    return await invocation.follow(project.start(prepare_eval(project, definition, plan), context))


async def _add(invocation: Invocation) -> int:
    from axon.evals.adding import add_case

    definition = _load(invocation)
    case, missing = add_case(invocation.project.log, definition, invocation.options.add)
    assert definition.case_file
    if invocation.options.json:
        invocation.output.show(as_text({"path": definition.case_file, "case": case, "missing": missing}))
        return 0
    lines = [f"Added {case['id']} to {shorten(definition.case_file)}, with its input and output."]
    if missing:
        lines.append(f"Fill in what the other cases have too: {', '.join(missing)}.")
    invocation.output.show("\n".join(lines))
    return 0
