"""The entry point of the `axon` command. A subcommand is imported only when it runs."""

import gc
import sys


def main() -> None:
    # Imports make many objects and next to no garbage. Collecting meanwhile costs a tenth of a cold start.
    gc.set_threshold(200_000, 10, 10)
    try:
        from axon.cli.parsing.parser import parse

        options = parse(sys.argv[1:])
        # This is `importlib.import_module`, without the cost of importing `importlib`.
        command = __import__(f"axon.cli.commands.{options.module}", fromlist=["main"])
        exit_code = command.main(options)
    except KeyboardInterrupt:
        exit_code = 130
    gc.freeze()  # This spares the interpreter a last collection on its way out.
    sys.exit(exit_code)
