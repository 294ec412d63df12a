"""Reports an eval that has ended: as a table or as JSON, as a JUnit file, and by the exit code."""

from pathlib import Path

from msgspec.structs import asdict

from axon.cli.reports.evals.text import describe_shortfall, report_lines
from axon.cli.terminal.output import Output
from axon.core.errors import ConfigError
from axon.evals.records import read_attempts, read_plan
from axon.evals.report import Report
from axon.runs.run import BaseRun


def finish_eval(output: Output, run: BaseRun, report: Report) -> int:
    """Returns the exit code, which is 1 if a score is below its minimum."""
    plan = read_plan(run.log, run.id)
    attempts = read_attempts(run.log, run.id, plan)
    output.extra_fields = lambda: {**asdict(report), "attempts": attempts}
    text = "" if output.is_json else "\n".join(report_lines(report, attempts, run.id, run.usage))
    exit_code = output.finish(run, shown=text)
    for shortfall in report.below_minimum:
        output.note(describe_shortfall(shortfall))
    if plan.junit:
        from axon.cli.reports.evals.junit import write_junit

        try:
            write_junit(Path(plan.junit), plan, report, attempts)
        except OSError as error:
            output.note(f"Cannot write to {plan.junit}: {error.strerror}.")
            return ConfigError.exit_code
    return exit_code or int(bool(report.below_minimum))
