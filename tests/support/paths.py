"""Where the repository and the installed programs are."""

import sys
from pathlib import Path

REPOSITORY = Path(__file__).parents[2]


AXON = str(Path(sys.executable).with_name("axon"))


PROGRAMS = Path(sys.prefix, "node/node_modules/.bin")
