"""The commands that resume a run: `approve`, `reject` and `resume`."""

from argparse import Namespace
from typing import Any

import msgspec

from axon.cli.commands.running.follow import Invocation, invoke
from axon.cli.commands.running.launch import read_limits
from axon.cli.terminal.host import user_name
from axon.cli.terminal.output import Output
from axon.cli.terminal.results import run_and_print
from axon.core.errors import AxonError, Cancelled, ConfigError, Rejected, clip
from axon.runtime.parked.approvals import decide
from axon.runtime.resume import ResumeOptions, resume
from axon.runtime.unattended.due import resume_if_due
from axon.store import inbox
from axon.store.waiting.due import resolve_due

_NOT_WITH_CHECK = ("due", "force", "retry_failed", "max_tokens", "max_cost", "timeout", "interactive", "jsonl")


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
    if not options.check:
        return None if options.run or options.due else "Name a RUN, or pass --due or --check."
    for name in _NOT_WITH_CHECK:
        if getattr(options, name):
            return f"--check resumes nothing, so it does not go with --{name.replace('_', '-')}."
    return None


async def _decide(invocation: Invocation) -> int:
    options = invocation.options
    approved = options.command == "approve"
    run = await decide(
        invocation.project,
        options.approvals,
        approved=approved,
        by=options.by or user_name(),
        reason=options.reason,
        force=options.force,
        done=approved and options.done,
        result=_read_result(options.result) if approved else msgspec.UNSET,
        context=invocation.start_context(None, stdin_is_free=True),
    )
    exit_code = await invocation.follow(run)
    if not approved and isinstance(run.error, Rejected):
        return 0  # The run ended as `axon reject` asked it to.
    return exit_code


def _read_result(text: str | None) -> Any:
    if text is None:
        return msgspec.UNSET
    try:
        return msgspec.json.decode(text)
    except (ValueError, RecursionError):
        raise ConfigError(
            f"--result takes JSON, and not {clip(text, 80)!r}. Text needs its own quotes: --result '\"sent\"'."
        ) from None


async def _resume(invocation: Invocation) -> int:
    """Resumes one run, or each that is due. The exit code is that of the last one to fail."""
    project = invocation.project
    options = invocation.options
    context = invocation.start_context(None, stdin_is_free=True)
    resume_options = ResumeOptions(
        force=options.force, retry_failed=options.retry_failed, limits=read_limits(options), context=context
    )
    resolve_due(project.log)
    run_ids = inbox.due_roots(project.log) if options.due else [options.run]

    exit_code = 0
    for run_id in run_ids:
        try:
            run = (resume_if_due if options.due else resume)(project, run_id, resume_options)
        except AxonError as error:
            exit_code = invocation.output.fail(error)
            continue
        if run is None:  # Another process has got to it first.
            continue
        exit_code = await invocation.follow(run) or exit_code
        if isinstance(run.error, Cancelled):
            break
    return exit_code
