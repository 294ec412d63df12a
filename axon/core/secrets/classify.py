"""Decides what in a variable is secret, from its name and its value, and gives each secret a label."""

from axon.core.secrets.parts import secret_parts
from axon.core.secrets.values import SHORTEST as SHORTEST
from axon.core.secrets.values import is_maskable, is_placeholder, is_secret_whole


def find_secrets(name: str, value: str) -> dict[str, str]:
    """The secrets in a variable, each under a label: `NAME` for all of it, or `NAME.password` and so on for a part."""
    value = value.strip()
    if not is_maskable(value):
        return {}
    found = {name: value} if is_secret_whole(name, value) else {}
    for label, part in secret_parts(name, value):
        if is_placeholder(part):
            continue
        if len(part) < SHORTEST or part == value:  # A short password can be told only by what is around it.
            found[name] = value
        elif part not in found.values():
            found[free_label(f"{name}.{label}", part, found)] = part
    return found


def free_label(label: str, value: str, taken: dict[str, str]) -> str:
    """`label`, with a number after it if it already stands for another value."""
    free = label
    number = 1
    while taken.get(free, value) != value:
        number += 1
        free = f"{label}-{number}"
    return free
