"""What settings need of the environment: the variables that they refer to, and the programs that they run."""

import os
import re

from axon.core.errors import ConfigError

VARIABLE = re.compile(r"\$\{(\w+)\}")
_BRACED_OR_BARE = re.compile(r"\$\{(\w+)\}|\$([A-Za-z_]\w*)")


def expand(text: str, where: str, *, bare: bool = False) -> str:
    """Fills in each `${NAME}` and, with `bare`, each `$NAME`. `where` names the setting in an error."""

    def look_up(found: re.Match[str]) -> str:
        name = found[found.lastindex or 0]
        value = os.environ.get(name)
        if not value:
            raise ConfigError(f"{where} uses {found[0]}, which is not set. Set it in .env or the environment.")
        return value

    pattern = _BRACED_OR_BARE if bare else VARIABLE
    return pattern.sub(look_up, text)


def require_program(name: str, cwd: str, where: str) -> None:
    """Raises unless the program can be run. A name with a slash is a path from `cwd`."""
    from shutil import which

    program = os.path.join(cwd, name) if "/" in name else name
    if not which(program):
        raise ConfigError(f"{where}: the program {name!r} is not there, or cannot be run. Install it, or fix its path.")
