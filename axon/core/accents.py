"""An accent in a file's name may be a character of its own, as macOS writes it."""

from typing import Literal


def composed(name: str, form: Literal["NFC", "NFD"] = "NFC") -> str:
    if name.isascii():
        return name
    from unicodedata import normalize

    return normalize(form, name)


def normal_forms(name: str) -> list[str]:
    """As it was typed first, and each only once."""
    return list(dict.fromkeys((name, composed(name), composed(name, "NFD"))))
