"""References to environment variables in settings."""

import os
import re

from axon.core.errors import ConfigError

VARIABLE = re.compile(r"\$\{(\w+)\}")
_IN_PATH = re.compile(r"\$\{(\w+)\}|\$([A-Za-z_]\w*)")


def expand(text: str, where: str, *, bare: bool = False) -> str:
    """Fills in each `${NAME}` and, with `bare`, each `$NAME`."""

    def value(found: re.Match[str]) -> str:
        if not (text := os.environ.get(found[found.lastindex or 0])):
            raise ConfigError(f"{where} uses {found[0]}, which is not set. Set it in .env or the environment.")
        return text

    return (_IN_PATH if bare else VARIABLE).sub(value, text)


def require_program(name: str, cwd: str, where: str) -> None:
    from shutil import which

    if not which(os.path.join(cwd, name) if "/" in name else name):
        raise ConfigError(f"{where}: the program {name!r} is not there, or cannot be run. Install it, or fix its path.")
