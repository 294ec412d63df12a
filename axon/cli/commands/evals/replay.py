"""`axon eval --replay`: runs the past runs of a script or an agent again."""

from argparse import Namespace

from msgspec.structs import replace

from axon.cli.commands.running.follow import Invocation, invoke
from axon.cli.commands.running.launch import read_limits
from axon.core.entries import Evaluation
from axon.evals.replay.batch import prepare_replays
from axon.evals.replay.plan import DEFAULT_CONCURRENCY, DEFAULT_LAST, ReplayPlan, find_runs


def main(options: Namespace) -> int:
    return invoke(options, _replay)


async def _replay(invocation: Invocation) -> int:
    project = invocation.project
    options = invocation.options
    kind, name, runs = find_runs(project, options.replay, options.last or DEFAULT_LAST)
    concurrency = options.concurrency or DEFAULT_CONCURRENCY
    plan = ReplayPlan(kind, name, runs, judge=options.judge, run_code=options.run_code, concurrency=concurrency)
    evaluation = Evaluation(has_replays=True)
    launch = replace(project.launch, model=options.model, limits=read_limits(options), evaluation=evaluation)
    context = invocation.start_context(launch, stdin_is_free=False)
    return await invocation.follow(project.start(prepare_replays(project, plan, launch), context))
