"""A seccomp filter that keeps a sandboxed command from making a user namespace.

In a namespace of its own, a command could rename the files that the sandbox's mounts cover. Bubblewrap's
`--disable-userns` prevents that too, but only from version 0.8.
"""

import errno
import struct
from typing import NamedTuple


class Architecture(NamedTuple):
    """A little-endian processor's AUDIT_ARCH code, and its numbers for two system calls."""

    code: int
    clone: int
    unshare: int


_ARCHITECTURES = (
    Architecture(0xC000003E, clone=56, unshare=272),  # x86-64
    Architecture(0x40000003, clone=120, unshare=310),  # x86
    Architecture(0xC00000B7, clone=220, unshare=97),  # ARM64
    Architecture(0x40000028, clone=120, unshare=337),  # ARM
    Architecture(0xC00000F3, clone=220, unshare=97),  # RISC-V 64
    Architecture(0xC0000015, clone=120, unshare=282),  # POWER
)
_CLONE3 = 435
_CLONE_NEWUSER = 0x10000000
_X32_BIT = 0x40000000

# Instructions of classic BPF.
_LOAD = 0x20
_AND = 0x54
_IF_EQUAL = 0x15
_IF_SET = 0x45
_RETURN = 0x06

# Offsets in `struct seccomp_data`.
_CALL = 0
_ARCHITECTURE = 4
_FIRST_ARGUMENT = 16

# What a filter can return.
_ALLOW = 0x7FFF0000
_FAIL = 0x00050000


def no_user_namespaces() -> bytes:
    """The compiled filter. On a processor that it does not know, every system call fails."""
    program = [_instruction(_LOAD, _ARCHITECTURE)]
    for architecture in _ARCHITECTURES:
        checks = _checks(architecture)
        program += [_instruction(_IF_EQUAL, architecture.code, else_skip=len(checks)), *checks]
    program.append(_instruction(_RETURN, _FAIL | errno.ENOSYS))
    return b"".join(program)


def _checks(architecture: Architecture) -> list[bytes]:
    """The instructions that refuse `clone` and `unshare` with CLONE_NEWUSER, on one processor."""
    return [
        _instruction(_LOAD, _CALL),
        _instruction(_AND, 0xFFFFFFFF ^ _X32_BIT),
        # A filter cannot read the flags of clone3. Told that there is no such call, the C library uses clone.
        _instruction(_IF_EQUAL, _CLONE3, else_skip=1),
        _instruction(_RETURN, _FAIL | errno.ENOSYS),
        _instruction(_IF_EQUAL, architecture.clone, then_skip=1),
        _instruction(_IF_EQUAL, architecture.unshare, else_skip=3),
        _instruction(_LOAD, _FIRST_ARGUMENT),
        _instruction(_IF_SET, _CLONE_NEWUSER, else_skip=1),
        _instruction(_RETURN, _FAIL | errno.EPERM),
        _instruction(_RETURN, _ALLOW),
    ]


def _instruction(code: int, value: int, *, then_skip: int = 0, else_skip: int = 0) -> bytes:
    return struct.pack("=HBBI", code, then_skip, else_skip, value)
