"""A project whose tools write to a file, and a way to run its scripts in eval mode."""

from msgspec.structs import replace

from axon.core.entries import Evaluation
from axon.runs.stream import drain
from axon.runtime.start_context import StartContext
from axon.runtime.start_script import prepare_script

MAIL = '''
    from dataclasses import dataclass

    @dataclass
    class Receipt:
        number: int

    def _write(name, line):
        with open(axon.root / name, "a+") as file:
            file.write(f"{line}\\n")
            file.seek(0)
            return len(file.readlines())

    @axon.tool(effect="write-external")
    async def send_email(to: str, body: str) -> Receipt:
        """Send an email."""
        return Receipt(_write("sent.txt", f"{to}: {body}"))

    @axon.tool(effect="read-external")
    async def look_up(order: str) -> str:
        """Look up an order."""
        _write("looked.txt", f"{order} for {axon.principal} of {axon.context.get('tenant')}")
        return f"{order} has shipped"
'''


def lines(project, name):
    """What the tools have really written to one of their files."""
    path = project.root / name
    return path.read_text().splitlines() if path.exists() else []


async def run_as_eval(opened, script="main", **fakes):
    launch = replace(opened.launch, evaluation=Evaluation(fakes))
    return await drain(opened.start(prepare_script(opened, script, {}, None), StartContext(launch=launch)))
