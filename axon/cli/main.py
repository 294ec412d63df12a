"""The `axon` command. Each subcommand is imported only when it runs."""

import gc
import sys


def main() -> None:
    # Imports make many objects and next to no garbage. Collecting meanwhile costs a tenth of a cold start.
    gc.set_threshold(200_000, 10, 10)
    try:
        from axon.cli.parsing.parser import parse

        options = parse(sys.argv[1:])
        code = __import__(f"axon.cli.commands.{options.module}", fromlist=["main"]).main(options)
    except KeyboardInterrupt:
        code = 130
    gc.freeze()  # Spares the interpreter a last sweep of everything on its way out.
    sys.exit(code)
