"""Writes files in an author's project, without losing anything of theirs."""

import os
import symtable
from codecs import BOM_UTF8
from pathlib import Path

from axon.catalog.files import read_text
from axon.catalog.imports import load_failure
from axon.core.errors import ConfigError, ToolError
from axon.toolbox.io.disk import write_text


def rewrite(path: Path, text: str) -> bool:
    """Replaces a file's text, keeping its byte order mark and line endings. Returns whether the file changed.

    `text` has plain newlines, as `read_text` gives them.
    """
    if path.exists() and read_text(path) == text:
        return False
    saved = path.read_bytes() if path.exists() else b""
    is_mostly_crlf = 2 * saved.count(b"\r\n") > saved.count(b"\n")
    if is_mostly_crlf:
        text = text.replace("\n", "\r\n")
    if saved.startswith(BOM_UTF8):
        text = "\ufeff" + text
    try:
        write_text(os.path.realpath(path), text)
    except ToolError as error:
        raise ConfigError(f"Cannot write {error} Check that this user may write there.") from None
    return True


def create_file(path: Path, text: str, mode: int = 0o666) -> bool:
    """Writes a new file, with its folders. Returns False, and writes nothing, if the path is taken."""
    if os.path.lexists(path):
        return False
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with open(path, "x", encoding="utf-8", opener=lambda name, flags: os.open(name, flags, mode)) as file:
            file.write(text)
    except OSError as error:
        raise ConfigError(f"Cannot write {path}: {error.strerror}. Choose another folder.") from None
    return True


def add_function(path: Path, name: str, source: str) -> None:
    """Adds a function to the end of a Python file, which is made if it is not there. Its name must be free."""
    if create_file(path, source):
        return
    text = read_text(path)
    try:
        symbols = symtable.symtable(text, str(path), "exec").get_symbols()
    except SyntaxError as error:
        raise load_failure(path, error) from None
    if any(symbol.get_name() == name and (symbol.is_assigned() or symbol.is_imported()) for symbol in symbols):
        raise ConfigError(f"{name} is there already, in {path}. Change that, or choose another name.")
    rewrite(path, f"{text.rstrip()}\n\n\n{source}" if text.strip() else source)


def read_if_present(path: Path) -> str:
    return read_text(path) if path.exists() else ""
