"""`axon erase`: removes all that Axon holds of one principal."""

from argparse import Namespace

from axon.cli.choose_project import choose_project
from axon.cli.terminal.host import user_name
from axon.cli.terminal.results import Result, run_and_print
from axon.runtime.threads.deleting import READER_IN_THE_WAY
from axon.runtime.threads.erasing import erase


def main(options: Namespace) -> int:
    return run_and_print(options, _erase)


async def _erase(options: Namespace) -> Result:
    async with choose_project(options, code=False) as project:
        erased = await erase(project, options.principal, user_name(), dry_run=options.dry_run)
    counts = {
        "threads": erased.threads,
        "runs": erased.runs,
        "folders of artifacts": erased.artifact_folders,
        "memories": erased.memories,
        "events": erased.events,
    }
    if any(counts.values()):
        verb = "Would erase" if options.dry_run else "Erased"
        lines = [f"{verb}, for {erased.principal!r}:", *(f"  {what}: {count:,}" for what, count in counts.items())]
    else:
        lines = [f"There is nothing of {erased.principal!r}. Names are compared exactly, as `axon runs` shows them."]
    if not erased.complete:
        lines.append(f"{READER_IN_THE_WAY} Run this again when it has finished.")
    return Result(erased, lines, exit_code=0 if erased.complete else 1)
