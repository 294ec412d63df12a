"""Unicode normalisation of file names. macOS may write an accent as a character of its own."""

from typing import Literal


def composed(name: str, form: Literal["NFC", "NFD"] = "NFC") -> str:
    """The name in one normal form: by default, with each accent joined to its letter."""
    if name.isascii():
        return name
    from unicodedata import normalize

    return normalize(form, name)


def normal_forms(name: str) -> list[str]:
    """The distinct ways to write the name, starting with the one given."""
    return list(dict.fromkeys((name, composed(name), composed(name, "NFD"))))
