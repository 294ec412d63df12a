"""The commands that resume a run: `approve`, `reject` and `resume`."""

import asyncio
from argparse import Namespace

import msgspec

from axon.cli.commands.running.follow import Invocation, invoke
from axon.cli.commands.running.launch import read_limits
from axon.cli.parsing.json_argument import read_json
from axon.cli.terminal.host import user_name
from axon.cli.terminal.output import Output
from axon.cli.terminal.results import run_and_print
from axon.core.errors import AxonError, ConfigError, Parked, Rejected
from axon.core.tracebacks import with_location
from axon.runs.run import BaseRun
from axon.runtime.parked import approvals
from axon.runtime.parked.mended import restore_stranded
from axon.runtime.resume import ResumeOptions, resume
from axon.runtime.start_context import StartContext
from axon.runtime.steering.waking import resume_behind
from axon.runtime.unattended.due import drain_due, resume_if_due
from axon.store.waiting.due import resolve_due

_NOT_WITH_CHECK = ("due", "force", "retry_failed", "max_tokens", "max_cost", "timeout", "interactive", "wait", "jsonl")


def main(options: Namespace) -> int:
    if options.command != "resume":
        return invoke(options, _decide)
    if mistake := _check_usage(options):
        return Output(options).fail(ConfigError(f"{mistake} See `axon resume --help`."))
    if options.check:
        from axon.cli.commands.running.check import check_runs

        return run_and_print(options, check_runs)
    return invoke(options, _resume)


def _check_usage(options: Namespace) -> str | None:
    """What is wrong with the options of `axon resume`, if anything."""
    if options.due and options.wait and not options.check:
        return "--wait stays with one run, so it does not go with --due. Use `axon worker` for many."
    if not options.check:
        return None if options.run or options.due else "Name a RUN, or pass --due or --check."
    for name in _NOT_WITH_CHECK:
        if getattr(options, name):
            return f"--check resumes nothing, so it does not go with --{name.replace('_', '-')}."
    return None


async def _decide(invocation: Invocation) -> int:
    options = invocation.options
    approved = options.command == "approve"
    context = invocation.start_context(None, stdin_is_free=True)
    decided = approvals.record(
        invocation.project,
        options.approvals,
        approved=approved,
        by=options.by or user_name(),
        reason=options.reason,
        done=approved and options.done,
        result=read_json(options.result, "--result") if approved and options.result is not None else msgspec.UNSET,
    )
    if decided.stays_elsewhere and not options.wait:
        verb = "Approved" if approved else "Rejected"
        message = f"{verb}. The run {decided.id} goes on in another process."
        invocation.output.show_outcome(message, invocation.project.log.read_tree(decided.id))
        return 0
    run = await decided.carry_on(force=options.force, context=context)
    exit_code = await _follow_and_carry_on(invocation, run, context)
    if not approved and isinstance(run.error, Rejected):
        return 0  # The run ended as `axon reject` asked it to.
    return exit_code


async def _resume(invocation: Invocation) -> int:
    options = invocation.options
    context = invocation.start_context(None, stdin_is_free=True)
    resume_options = ResumeOptions(
        force=options.force, retry_failed=options.retry_failed, limits=read_limits(options), context=context
    )
    if options.due:
        return await _DueRuns(invocation, resume_options).resume()
    resolve_due(invocation.project.log)
    run = resume(invocation.project, options.run, resume_options)
    return await _follow_and_carry_on(invocation, run, context)


async def _follow_and_carry_on(invocation: Invocation, run: BaseRun, context: StartContext) -> int:
    """Follows a run, and then carries on the messages that waited behind it. The output is only the first run's."""
    exit_code = await invocation.follow(run)
    stopper = invocation.stopper
    behind = resume_behind(invocation.project, run.id, StartContext(host=context.host))
    while not stopper.reason and (waited := next(behind, None)):
        stopper.watch(waited)
        await waited.wait()
        outcome = f"stopped: {with_location(waited.error)}" if waited.error else "succeeded."
        invocation.output.note(f"The run {waited.id} waited behind this one, and has now {outcome}")
        if stopper.reason:
            return stopper.reason.exit_code
    return exit_code


class _DueRuns:
    """One `axon resume --due`. Its exit code is that of the last run to fail, or else 5 if one has parked again."""

    def __init__(self, invocation: Invocation, options: ResumeOptions) -> None:
        self._invocation = invocation
        self._options = options
        self._exit_code = 0

    async def resume(self) -> int:
        invocation = self._invocation
        project = invocation.project
        concurrency = 1 if invocation.options.interactive else project.settings.worker.concurrency
        for root_id, reason in (await restore_stranded(project)).items():
            self._report(root_id, reason)
        await drain_due(project, self._start, self._report, concurrency=concurrency)
        return invocation.stopper.reason.exit_code if invocation.stopper.reason else self._exit_code

    def _start(self, root_id: str) -> asyncio.Future[None] | None:
        invocation = self._invocation
        if invocation.stopper.reason or invocation.output.is_broken:
            return None
        run = resume_if_due(invocation.project, root_id, self._options)
        if run is None:  # Another process has got to it first.
            return None
        invocation.watch(run)
        return asyncio.create_task(self._finish(run))

    async def _finish(self, run: BaseRun) -> None:
        exit_code = await self._invocation.finish(run)
        if isinstance(run.error, Parked):
            self._exit_code = self._exit_code or exit_code
        else:
            self._exit_code = exit_code or self._exit_code

    def _report(self, root_id: str, error: AxonError) -> None:
        self._exit_code = self._invocation.output.fail(error)
