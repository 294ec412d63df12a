"""The commands and their options, as data. The parser and the manual's reference are both made of it."""

import argparse
from collections.abc import Callable
from contextlib import suppress

from axon.core.states import STATES

TYPE_CHECKING = False  # Importing `typing` would be most of the time that `axon --help` takes.
if TYPE_CHECKING:
    from typing import Any


class Option:
    """`facts` are argparse's. Of a command's options with the same `group`, only one may be given."""

    def __init__(self, flags: str, help: str, group: str = "", **facts: "Any") -> None:
        self.flags, self.group = flags.split(), group
        self.facts: dict[str, Any] = facts | {"help": help}


class Command:
    """The `main` of its `module` runs it."""

    def __init__(self, module: str, summary: str, *options: Option, usage: str | None = None) -> None:
        self.module, self.summary, self.options, self.usage = module, summary, options, usage


def _switch(flags: str, help: str, group: str = "") -> Option:
    return Option(flags, help, group, action="store_true")


def _word(name: str, metavar: str, help: str, group: str = "", **facts: "Any") -> Option:
    return Option(name, help, group, metavar=metavar, **facts)


def _amount(kind: type, least: int = 0) -> "Callable[[str], Any]":
    def read(text: str) -> "Any":
        with suppress(ValueError):
            if least <= kind(text) < 1e12:
                return kind(text)
        raise argparse.ArgumentTypeError(f"{text!r} is not a {'whole ' * (kind is int)}number from {least} to 10^12")

    return read


def _choice(name: str, metavar: str, *choices: str, **facts: "Any") -> Option:
    return _word(name, metavar, ", ".join(choices), choices=choices, **facts)


NEEDED = "needed"  # The group of which one must be given.
PROJECT = _word("-C", "DIR", "the project (default: the nearest axon.toml)", dest="project", default=argparse.SUPPRESS)
_JSON = _switch("--json", "print the result as JSON")
_USER = _switch("--user", "use your own agents and log, and no project")
_IN_PROJECT = _JSON, PROJECT
_ANYWHERE = _JSON, _USER, PROJECT
_AGENT = _word("agent", "AGENT", "an agent's name (default: axon.toml)", nargs="?")
_AGENTS_DIR = _word("--agents-dir", "DIR", "look for agents here first")
_MODEL = _word("--model", "M", "use this model, not the one in the settings")
_RUN = _word("run", "RUN", "a run's id")
_NAME = _word("name", "NAME", "a name or id, as `axon list` shows it")
_KIND = _choice("--kind", "KIND", "tool", "script", "prompt", "agent", "skill", "module", "server")
_AS_AGENT = _word("--agent", "AGENT", "as that agent's model would find it", dest="offered_to")
_FORCE = _switch("--force", "go on though the script has been edited")
_MODULE = _word("name", "MODULE", "a module's name")
_BUDGET = (
    _word("--max-tokens", "N", "the run's budget", type=_amount(int), default=0),
    _word("--timeout", "SECONDS", "the run's time, not counting time parked", type=_amount(float), default=0),
)
_SETUP = (
    _MODEL,
    _word("--thread", "NAME", "go on with this thread, or start it"),
    _word("--workdir", "DIR", "where tools work (default: the agent's, else the project root)"),
    _switch("--any-lifecycle", "let draft and reviewed tools run"),
    *_BUDGET,
)
_UNATTENDED = (
    _switch("--queue", "hand it to the workers, and print its id"),
    _switch("--exclusive", "exit 6 if another --exclusive run of it is going on or parked"),
    _word("--lock", "NAME", "exit 6 if another run with that lock is going on"),
)
_WATCHING = (
    _switch("-i --interactive", "answer questions and approvals here"),
    _switch("-v --verbose", "describe each step on standard error"),
    _switch("--json", "print one JSON object, on failure too", "format"),
    _switch("--jsonl", "print each entry as it comes", "format"),
    PROJECT,
)
_DECIDING = (
    _word("approvals", "ID", "one or more, of one run", nargs="+"),
    _word("--reason", "TEXT", "goes in the log, and to the script or model"),
    _word("--by", "NAME", "who decided (default: your user name)"),
    *(_FORCE, _USER, *_WATCHING),
)
_LISTENING = (
    _word("--host", "H", "the address to listen on (default: 127.0.0.1)"),
    _word("--port", "P", "default: 3141", type=int),
    *(_MODEL, PROJECT),
)
_MOVING = (
    _word("tools", "TOOL", "a tool, a file of them, or a glob", nargs="+"),
    _word("--to", "STAGE", "draft, reviewed or active (default: one step)", choices=["draft", "reviewed", "active"]),
    *_IN_PROJECT,
)

_RUNNING = {
    "run": Command(
        "run",
        "run a script, or one turn of an agent",
        _AGENT,
        _word("-s --script", "SCRIPT", "a script in src/scripts; add --help for its own flags"),
        _word("-p --prompt", "TEXT", "the message; piped input follows it"),
        Option("--stdin", "wait for piped input, or ignore it", action=argparse.BooleanOptionalAction),
        _word("--skill", "PATH", "use this skill, not the agent's"),
        _switch("--dry-run", "show what the model would get, and send nothing"),
        *(_AGENTS_DIR, _USER, *_SETUP, *_UNATTENDED, *_WATCHING),
        usage="axon run -s SCRIPT [--ARG VALUE ...] [options]\n       axon run [AGENT] [-p TEXT] [options]",
    ),
    "call": Command(
        "run",
        "call one tool, through the gate",
        _word("tool", "TOOL", "a tool's name or id; add --help for its own flags", nargs="?"),
        *(*_SETUP, *_UNATTENDED, *_WATCHING),
        usage="axon call TOOL [--ARG VALUE ...] [options]",
    ),
    "chat": Command("chat", "talk with an agent on the terminal", _AGENT, _AGENTS_DIR, _USER, *_SETUP, PROJECT),
    "approvals": Command(
        "log", "list the calls that wait for approval", _switch("--all", "the decided ones too"), *_ANYWHERE
    ),
    "approve": Command("run", "approve a call, and carry its run on", *_DECIDING),
    "reject": Command("run", "reject a call, and carry its run on", *_DECIDING),
    "resume": Command(
        "run",
        "carry on a run that was interrupted",
        _word("run", "RUN", "a run's id", NEEDED, nargs="?"),
        _switch("--due", "every run whose approval is decided or has expired", NEEDED),
        *(_FORCE, _USER, *_BUDGET, *_WATCHING),
    ),
    "cancel": Command("log", "stop a run, whichever process has it", _RUN, *_ANYWHERE),
}
_SERVING = {
    "serve": Command("serve", "serve the project over HTTP", *_LISTENING),
    "dev": Command(
        "serve",
        "serve on loopback, and restart when a file changes",
        *(_switch("--watched", argparse.SUPPRESS), *_LISTENING),
    ),
    "mcp": Command(
        "mcp",
        "serve the project to an MCP client, on standard input and output",
        _switch("--router", "offer one tool, which finds and runs the others"),
        _switch("--print-config", "print the entry for a client's settings"),
        *(_MODEL, PROJECT),
    ),
    "worker": Command(
        "workers",
        "run what is queued, and fire the schedules",
        _word("--concurrency", "N", "runs at a time (default: 20)", type=_amount(int, 1)),
        *(_MODEL, PROJECT),
    ),
    "schedule": Command(
        "workers",
        "list the schedules, with their next and last runs",
        *(_switch("--crontab", "print them as lines for the system's cron"), *_IN_PROJECT),
    ),
}
_LOG = {
    "runs": Command(
        "log",
        "list runs, the newest first",
        _word("--limit", "N", "default: 20", type=_amount(int), default=20),
        _choice("--status", "STATUS", *STATES),
        _word("--thread", "NAME", "only those of that thread"),
        *_ANYWHERE,
    ),
    "trace": Command("log", "show a run as a tree, with time, tokens and cost", _RUN, *_ANYWHERE),
    "verify": Command(
        "log",
        "check the log's hash chains, and print each thread's head",
        _word("file", "BACKUP", "a copy of axon.db, or its folder; default: the project's log", nargs="?"),
        *_ANYWHERE,
    ),
    "prune": Command(
        "log",
        "remove finished threads",
        _word("--older-than", "AGE", "such as 30d or 12h", required=True),
        *(_switch("--dry-run", "only count them"), *_ANYWHERE),
    ),
    "export": Command(
        "transfer",
        "write threads to standard output, as JSON Lines",
        *(_word("threads", "THREAD", "names or ids (default: all)", nargs="*"), _USER, PROJECT),
    ),
    "import": Command(
        "transfer",
        "add the threads of an export to the log",
        *(_word("file", "FILE", "default: standard input", nargs="?", default="-"), *_ANYWHERE),
    ),
    "gc": Command(
        "gc",
        "have the model review an agent's memory, and trim it",
        _word("agent", "AGENT", "an agent's name", NEEDED, nargs="?"),
        _switch("--all", "every agent that has a memory", NEEDED),
        _switch("--dry-run", "review it, and remove nothing"),
        *(_AGENTS_DIR, _MODEL, *_ANYWHERE),
    ),
}
_CATALOG = {
    "list": Command(
        "catalog",
        "list the tools, scripts, prompts, agents, skills and modules",
        _word("words", "WORD", "only those with each in their name or description", nargs="*"),
        _word("--search", "TEXT", "the same as WORD"),
        _word("--effect", "EFFECT", "only the tools with this effect, such as read-local, or just read"),
        _word("--limit", "N", "at most so many", type=_amount(int)),
        *(_KIND, _AS_AGENT, *_ANYWHERE),
    ),
    "inspect": Command("catalog", "show the whole contract of one of them", _NAME, _KIND, *_ANYWHERE),
    "explain": Command("catalog", "say whether a name can be used, and why not", _NAME, _KIND, _AS_AGENT, *_ANYWHERE),
    "agents": Command("catalog", "list the agents", _AGENTS_DIR, *_ANYWHERE),
    "guide": Command(
        "catalog",
        "show what to run for context, for checks and for a handoff",
        *(_choice("purpose", "PURPOSE", "context", "check", "handoff", nargs="?"), *_IN_PROJECT),
    ),
    "doctor": Command("catalog", "look for faults, and exit 1 if there is one", *_ANYWHERE),
}
_WRITING = {
    "init": Command(
        "init",
        "make a new project",
        _word("folder", "DIR", "where (default: here)", nargs="?", default="."),
        *(_word("--model", "M", "the model to name in axon.toml (default: local/small)"), _JSON),
    ),
    "new": Command(
        "authoring",
        "write a new file, to start from",
        _choice("kind", "KIND", "tool", "script", "prompt", "route", "agent", "module"),
        _word("name", "NAME", "what to call it"),
        _switch("--commands", "a TOML file of command tools, not a Python tool"),
        *(_AGENTS_DIR, _MODEL, *_ANYWHERE),
    ),
    "edit": Command(
        "authoring",
        "open an agent's file in $EDITOR",
        *(_word("agent", "AGENT", "an agent's name"), _AGENTS_DIR, *_ANYWHERE),
    ),
    "prepare": Command("authoring", "write the types of the globals, for Pyright and ruff", *_IN_PROJECT),
    "scout": Command(
        "authoring",
        "propose command tools from a Makefile, package.json and justfile",
        _word("folder", "DIR", "where those are (default: the project root)", nargs="?"),
        _switch("--check", "exit 1 if the saved tools have drifted", "then"),
        _switch("--write", "save them, and keep your edits", "then"),
        *_IN_PROJECT,
    ),
    "promote": Command("authoring", "move tools from draft to reviewed to active", *_MOVING),
    "demote": Command("authoring", "move tools from active to reviewed to draft", *_MOVING),
    "enable": Command("authoring", "enable a module, for every process", _MODULE, *_ANYWHERE),
    "disable": Command("authoring", "disable a module, for every process", _MODULE, *_ANYWHERE),
    "config": Command(
        "authoring",
        "print the path of your own folder, or set it up",
        _choice("action", "ACTION", "path", "init"),
        _JSON,
    ),
}
TOPICS = {"Writing": _WRITING, "Running": _RUNNING, "Serving": _SERVING, "The catalog": _CATALOG, "The log": _LOG}
COMMANDS = {name: command for topic in TOPICS.values() for name, command in topic.items()}
