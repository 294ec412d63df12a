"""Opens the paths that the gate has judged. No symlink is followed, since a command could put one there meanwhile."""

import codecs
import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import BinaryIO

from axon.core.errors import ToolError
from axon.core.tracebacks import shorten
from axon.policy.files import FilePolicy
from axon.runs.scope import Scope, current_scope

FOLDER = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW
FILE = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK
LARGEST_TEXT = 10 << 20
_PASS_THROUGH = getattr(os, "O_PATH", os.O_RDONLY) | os.O_DIRECTORY | os.O_NOFOLLOW


def scope() -> Scope:
    """The scope of the tool that is running."""
    found = current_scope.get()
    assert found, "the gate runs every tool in a scope"
    return found


def file_policy() -> FilePolicy:
    return scope().run.file_policy


def show(path: str) -> str:
    """A path as a message gives it. Axon's own commands write through here too, outside any run."""
    return file_policy().show(path) if current_scope.get() else shorten(path)


@contextmanager
def parent_of(path: str, *, make: bool = False) -> Iterator[tuple[int, str]]:
    """The open folder that holds `path`, and its name there. A failure inside names the path as the caller would."""
    *parts, name = path.split("/")[1:]
    folder = os.open("/", _PASS_THROUGH)
    try:
        for part in parts:
            if make:
                with suppress(FileExistsError):
                    os.mkdir(part, dir_fd=folder)
            parent = folder
            folder = os.open(part, _PASS_THROUGH, dir_fd=parent)
            os.close(parent)
        yield folder, name or "."
    except OSError as error:
        raise ToolError(f"{show(path)}: {error.strerror}.") from None
    finally:
        os.close(folder)


@contextmanager
def opened(path: str) -> Iterator[BinaryIO]:
    """A regular file, open for reading."""
    with parent_of(path) as (folder, name):
        descriptor = os.open(name, FILE, dir_fd=folder)
        mode = os.fstat(descriptor).st_mode
        if not stat.S_ISREG(mode):
            os.close(descriptor)
            problem = "a folder: use list_files" if stat.S_ISDIR(mode) else "not a file"
            raise ToolError(f"{show(path)} is {problem}.")
        with open(descriptor, "rb") as file:
            yield file


def read_text(path: str) -> str:
    """A file's text, with its line ends and its BOM as they are."""
    with opened(path) as file:
        data = file.read(LARGEST_TEXT + 1)
    if len(data) > LARGEST_TEXT:
        raise ToolError(f"{show(path)} is over {LARGEST_TEXT >> 20} MiB, which is too large to edit. Use a command.")
    return decode(path, data)


def decode(path: str, data: bytes, *, whole: bool = True) -> str:
    """The text of a file's bytes. Unless they are `whole`, they may end in the middle of a character."""
    with suppress(UnicodeDecodeError):
        if 0 not in data:
            return codecs.getincrementaldecoder("utf-8")().decode(data, whole)
    raise ToolError(f"{show(path)} is binary, or is text that is not UTF-8.")


def write_text(path: str, text: str) -> None:
    """Replaces a file atomically, or makes it. It keeps its mode and, where it can, its owner."""
    with parent_of(path, make=True) as (folder, name):
        old = _status_if_writable(path, folder, name)
        temporary = f".axon-{os.urandom(6).hex()}"
        mode = 0o600 if old else 0o666  # The old file may be private, so the new one is until it gets that mode.
        descriptor = os.open(temporary, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode, dir_fd=folder)
        try:
            with open(descriptor, "wb") as file:
                file.write(text.encode(errors="replace"))
                file.flush()
                if old:
                    with suppress(PermissionError):
                        os.fchown(descriptor, old.st_uid, old.st_gid)
                    os.fchmod(descriptor, old.st_mode & 0o777)
                os.fsync(descriptor)
            os.replace(temporary, name, src_dir_fd=folder, dst_dir_fd=folder)
        except BaseException:
            os.unlink(temporary, dir_fd=folder)
            raise


def _status_if_writable(path: str, folder: int, name: str) -> os.stat_result | None:
    """The status of the file that a write would replace, or None. Raises `ToolError` if it must not be replaced."""
    try:
        status = os.stat(name, dir_fd=folder, follow_symlinks=False)
    except FileNotFoundError:
        return None
    if not stat.S_ISREG(status.st_mode):
        raise ToolError(f"{show(path)} is not a file.")
    if not status.st_mode & 0o222:
        raise ToolError(f"{show(path)} is read-only.")
    return status
