"""Wraps a command in the system's sandbox: bubblewrap on Linux, Seatbelt on macOS."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, closing, suppress
from functools import cache
from pathlib import Path

from axon.core.settings import Policy
from axon.policy.files import FilePolicy, SystemPaths, Workspace, inside
from axon.policy.rules import Layer
from axon.policy.sandbox import mounts, seccomp
from axon.policy.sandbox.mounts import Level, Mount, Unenforceable

_KEPT = ("LANG", "LC_ALL", "LC_CTYPE", "TZ", "USER", "LOGNAME")
_ENDING_SECONDS = 5
APPARMOR_SWITCH = Path("/proc/sys/kernel/apparmor_restrict_unprivileged_userns")
_APPARMOR_REMEDY = (
    "AppArmor restricts user namespaces on this machine, as Ubuntu does from 23.10 on. To exempt bubblewrap, run "
    "`sudo apt install apparmor-profiles && "
    "sudo cp /usr/share/apparmor/extra-profiles/bwrap-userns-restrict /etc/apparmor.d/ && "
    "sudo systemctl reload apparmor`"
)


class Missing(Unenforceable):
    """This machine has no sandbox that works."""


def environment(shown: list[Mount] | None, temporary: str = "/tmp") -> dict[str, str]:
    """Nothing else of ours reaches a command. In a sandbox, the PATH holds only what is there."""
    folders = os.environ.get("PATH", os.defpath).split(os.pathsep)
    home = {"HOME": os.path.expanduser("~")}
    if shown is not None:
        levels = {mount.path: mount.level for mount in shown}
        folders = [at for at in folders if os.path.isabs(at) and mounts.level_at(levels, at)]
        first_system = next((n for n, at in enumerate(folders) if inside(at, "/usr") or at == "/bin"), len(folders))
        folders.insert(first_system, os.path.dirname(sys.executable))
        home = {"HOME": temporary, "TMPDIR": temporary}
    kept = {name: os.environ[name] for name in _KEPT if name in os.environ}
    return kept | home | {"PATH": os.pathsep.join(folders), "TERM": "dumb", "PYTHONUNBUFFERED": "1", "PYTHONUTF8": "1"}


class Launch:
    """How to start one command in the sandbox. Close it when the command has ended.

    Attributes:
        words: The command line.
        descriptors: The open files that the process must inherit.
    """

    def __init__(self, command: list[str], shown: list[Mount], cwd: str, *, network: bool) -> None:
        self._cleanup = ExitStack()
        self._info: int | None = None
        self.descriptors: tuple[int, ...] = ()
        if sys.platform == "darwin":
            folder = tempfile.TemporaryDirectory(prefix="axon-", ignore_cleanup_errors=True)
            temporary = os.path.realpath(self._cleanup.enter_context(folder))
            profile = seatbelt_profile(shown, temporary, network=network)
            self.words = ["/usr/bin/sandbox-exec", "-p", profile, *command]
            self.environment = environment(shown, temporary)
        else:
            filter_reader, filter_writer = self._pipe()
            os.write(filter_writer, seccomp.no_user_namespaces())
            os.close(filter_writer)
            self._info, info_writer = self._pipe()
            self._cleanup.callback(os.close, info_writer)
            os.set_blocking(self._info, False)
            self.descriptors = filter_reader, info_writer
            self.words = [shutil.which("bwrap") or "bwrap", "--seccomp", str(filter_reader)]
            self.words += ["--info-fd", str(info_writer), *_bubblewrap_options(shown, cwd, network), "--", *command]
            self.environment = environment(shown)

    def _pipe(self) -> tuple[int, int]:
        reader, writer = os.pipe()
        self._cleanup.callback(os.close, reader)
        return reader, writer

    def wait_until_empty(self) -> bool:
        """Blocks until the sandbox's last process is gone, which is a little after bubblewrap. False if one stays."""
        if self._info is None:
            return True
        try:
            first_process = json.loads(os.read(self._info, 1 << 16))["child-pid"]
        except (BlockingIOError, ValueError):  # Bubblewrap ended before it let the command start.
            return True
        deadline = time.monotonic() + _ENDING_SECONDS
        while _is_alive(first_process):  # The kernel lets it end only after all the others.
            if time.monotonic() > deadline:
                return False
            time.sleep(0.001)
        return True

    def close(self) -> None:
        self._cleanup.close()


def _is_alive(pid: int) -> bool:
    try:
        state = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()[0]
    except (FileNotFoundError, ProcessLookupError):
        return False
    return state not in (b"Z", b"X")


def _bubblewrap_options(shown: list[Mount], cwd: str, network: bool) -> list[str]:
    """Only those that bubblewrap 0.6.1 has."""
    words = ["--unshare-all", "--unshare-user"]
    words += ["--share-net"] * network + ["--die-with-parent", "--new-session", "--cap-drop", "ALL"]
    words += ["--proc", "/proc", "--remount-ro", "/proc", "--dev", "/dev", "--tmpfs", "/tmp"]
    for path, level, is_folder in shown:
        if level:
            words += ["--bind" if level == Level.WRITE else "--ro-bind", path, path]
        elif is_folder:  # If a name in it could be looked up, git would take the file for deleted.
            leads_on = any(other.level and inside(other.path, path) for other in shown) or inside(cwd, path)
            words += ["--perms", "0111" if leads_on else "0000", "--tmpfs", path]
        else:
            words += ["--ro-bind", os.devnull, path]
    words += ["--dir", cwd]
    for path in [*(mount.path for mount in shown if mount.is_folder and not mount.level), "/"]:
        words += ["--remount-ro", path]
    return [*words, "--chdir", cwd]


def seatbelt_profile(shown: list[Mount], temporary: str, *, network: bool) -> str:
    """The last rule that matches a path wins, so the inner follow the outer as mounts do."""
    rules = ["(version 1)", "(deny default)", "(allow process-fork process-exec sysctl-read file-read-metadata)"]
    rules += ['(allow signal (target same-sandbox)) (allow file-read* (literal "/") (subpath "/dev"))']
    rules += ['(allow file-write-data (literal "/dev/null"))', *["(allow network* mach-lookup)"] * network]
    for path, level, _ in [*shown, Mount(temporary, Level.WRITE, is_folder=True)]:
        where = f"(subpath {json.dumps(os.path.realpath(path), ensure_ascii=False)})"
        rules.append(f"({'allow' if level else 'deny'} file-read* {where})")
        rules.append(f"({'allow' if level == Level.WRITE else 'deny'} file-write* {where})")
        rules.append(f"(deny file-write-unlink {where.replace('subpath', 'literal', 1)})")
    return "\n".join(rules)


def prepare(file_policy: FilePolicy) -> list[Mount]:
    """It blocks. Raises `Unenforceable` if a command could not be held to the rules."""
    if reason := fault():
        raise Missing(reason)
    return mounts.spec(file_policy)


def fault() -> str | None:
    """Why this machine has no sandbox."""
    return _fault(os.environ.get("PATH"))


@cache
def _fault(path: str | None) -> str | None:
    """A sandbox counts only after it has been seen to run a command, and to keep a secret from it."""
    if sys.platform != "darwin" and not shutil.which("bwrap"):
        return "there is no sandbox, as bubblewrap is not installed"
    with tempfile.TemporaryDirectory() as scratch:
        folder = os.path.realpath(scratch)
        for name in ("open", ".env"):
            with open(f"{folder}/{name}", "w") as file:
                file.write(name)
        paths = SystemPaths(project=None, private=(), home="/nowhere", command_records="/nowhere")
        shown = mounts.spec(FilePolicy(paths, Workspace(folder), [Layer("", Policy())]))
        try:
            with closing(Launch(["/bin/sh", "-c", "cat open .env"], shown, folder, network=False)) as launch:
                tried = subprocess.run(
                    launch.words,
                    cwd=folder,
                    env=launch.environment,
                    pass_fds=launch.descriptors,
                    capture_output=True,
                    text=True,
                    timeout=20,
                )
        except (OSError, subprocess.TimeoutExpired) as error:
            return f"the sandbox does not start ({error})"
    return None if tried.stdout == "open" else diagnose(tried.stderr)


def diagnose(complaint: str, apparmor_switch: Path = APPARMOR_SWITCH) -> str:
    """Why a sandbox that printed `complaint` does not work, with the remedy if it is known."""
    reason = f"the sandbox does not work here ({complaint.strip()[:200]})"
    with suppress(OSError):
        if apparmor_switch.read_text().strip() == "1":
            return f"{reason}. {_APPARMOR_REMEDY}"
    return reason
