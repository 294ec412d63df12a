"""The commands that resume a run: `approve`, `reject` and `resume`."""

from argparse import Namespace

from axon.cli.commands.running.follow import Invocation, invoke
from axon.cli.commands.running.launch import read_limits
from axon.cli.terminal.host import user_name
from axon.core.errors import AxonError, Cancelled, Rejected
from axon.runtime.approvals import decide
from axon.runtime.resume import ResumeOptions, resume
from axon.runtime.unattended.due import expire
from axon.store import inbox


def main(options: Namespace) -> int:
    return invoke(options, _resume if options.command == "resume" else _decide)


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
        context=invocation.start_context(None, stdin_is_free=True),
    )
    exit_code = await invocation.follow(run)
    if not approved and isinstance(run.error, Rejected):
        return 0  # The run ended as `axon reject` asked it to.
    return exit_code


async def _resume(invocation: Invocation) -> int:
    """Resumes one run, or each that is due. The exit code is that of the last one to fail."""
    project = invocation.project
    options = invocation.options
    context = invocation.start_context(None, stdin_is_free=True)
    resume_options = ResumeOptions(force=options.force, limits=read_limits(options), context=context)
    expire(project.log)
    run_ids = inbox.due_roots(project.log) if options.due else [options.run]

    exit_code = 0
    for run_id in run_ids:
        try:
            run = resume(project, run_id, resume_options)
        except AxonError as error:
            exit_code = invocation.output.fail(error)
            continue
        exit_code = await invocation.follow(run) or exit_code
        if isinstance(run.error, Cancelled):
            break
    return exit_code
