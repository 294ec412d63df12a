"""The commands and their options, as data. The parser and the manual's reference are both built from it."""

import argparse
from collections.abc import Callable
from contextlib import suppress

from axon.core.states import STATES

TYPE_CHECKING = False  # Importing `typing` would be most of the time that `axon --help` takes.
if TYPE_CHECKING:
    from typing import Any


class Option:
    """A flag or a positional argument.

    Args:
        flags: Its spellings, with spaces between them.
        group: Of a command's options with the same group, only one may be given.
        keywords: The keywords of argparse's `add_argument`.
    """

    def __init__(self, flags: str, help: str, group: str = "", **keywords: "Any") -> None:
        self.flags = flags.split()
        self.group = group
        self.keywords: dict[str, Any] = keywords | {"help": help}

    @property
    def spellings(self) -> list[str]:
        """Its flags as they can be typed, with the --no- form if it has one. A positional argument has none."""
        if self.keywords.get("action") is argparse.BooleanOptionalAction:
            return [self.flags[0], f"--no-{self.flags[0].removeprefix('--')}"]
        return [flag for flag in self.flags if flag.startswith("-")]


class Command:
    """A subcommand of `axon`. It is run by the `main` of `module`, which is in `axon.cli.commands`."""

    def __init__(
        self, module: str, summary: str, *options: Option, usage: str | None = None, shows_exit_codes: bool = False
    ) -> None:
        self.module = module
        self.summary = summary
        self.options = options
        self.usage = usage
        self.shows_exit_codes = shows_exit_codes

    @property
    def description(self) -> str:
        """The summary as a sentence."""
        return f"{self.summary[0].upper()}{self.summary[1:]}."

    def flags(self) -> list[str]:
        return [flag for option in self.options for flag in option.spellings]

    def value_flags(self) -> set[str]:
        """Returns the flags that take the next word as their value."""
        return {flag for option in self.options if "action" not in option.keywords for flag in option.spellings}


def _switch(flags: str, help: str, group: str = "") -> Option:
    return Option(flags, help, group, action="store_true")


def _value(flags: str, metavar: str, help: str, group: str = "", **keywords: "Any") -> Option:
    return Option(flags, help, group, metavar=metavar, **keywords)


def _choice(flags: str, metavar: str, *choices: str, **keywords: "Any") -> Option:
    return _value(flags, metavar, ", ".join(choices), choices=choices, **keywords)


def _number(kind: type, minimum: int = 0) -> "Callable[[str], Any]":
    """Returns an argparse `type` for an int or a float that is in range."""

    def convert(text: str) -> "Any":
        with suppress(ValueError):
            number = kind(text)
            if minimum <= number < 1e12:
                return number
        noun = "whole number" if kind is int else "number"
        raise argparse.ArgumentTypeError(f"{text!r} is not a {noun} from {minimum} to 10^12")

    return convert


def _text(word: str) -> str:
    """An argparse `type` for a word that is stored as it was typed."""
    try:
        word.encode()
    except UnicodeEncodeError:
        raise argparse.ArgumentTypeError(f"{word!r} is not UTF-8 text") from None
    return word


ONE_REQUIRED = "one required"  # Exactly one option of this group must be given.
PROJECT = _value("-C", "DIR", "the project (default: the nearest axon.toml)", dest="project", default=argparse.SUPPRESS)
_JSON = _switch("--json", "print the result as JSON")
_USER = _switch("--user", "use your own agents and log, and no project")
_VERBOSE = _switch("-v --verbose", "describe each step on standard error")
_IN_PROJECT = _JSON, PROJECT
_ANYWHERE = _JSON, _USER, PROJECT
_AGENT = _value("agent", "AGENT", "an agent's name (default: axon.toml)", nargs="?")
_AGENTS_DIR = _value("--agents-dir", "DIR", "look for agents here first")
_MODEL = _value("--model", "M", "use this model, not the one in the settings")
_RUN = _value("run", "RUN", "a run's id")
_NAME = _value("name", "NAME", "a name or id, as `axon list` shows it")
_KIND = _choice("--kind", "KIND", "tool", "script", "prompt", "agent", "skill", "module", "server", "resource", "hook")
_AS_AGENT = _value("--agent", "AGENT", "as that agent's model would find it", dest="offered_to")
_FORCE = _switch("--force", "go on past a divergence, reusing the results that still match")
_MODULE = _value("name", "MODULE", "a module's name")
_BUDGET = (
    _value("--max-tokens", "N", "the run's budget", type=_number(int), default=0),
    _value("--max-cost", "DOLLARS", "the run's budget in US dollars", type=_number(float), default=0),
    _value("--timeout", "SECONDS", "the run's time, not counting time parked", type=_number(float), default=0),
)
_LAUNCH = (
    _MODEL,
    _value("--thread", "NAME", "go on with this thread, or start it"),
    _value("--workdir", "DIR", "where tools work (default: the agent's, else the project root)"),
    _switch("--any-lifecycle", "let draft and reviewed tools run"),
    *_BUDGET,
)
_UNATTENDED = (
    _switch("--queue", "hand it to the workers, and print its id"),
    _switch("--exclusive", "exit 6 if another --exclusive run of it is going on or parked"),
    _value("--lock", "NAME", "exit 6 if another run with that lock is going on"),
    _value("--as", "NAME", "run on behalf of this principal", dest="principal"),
    _value("--as-context", "JSON", "what the run reads as axon.context"),
)
_FOLLOWING = (
    _switch("-i --interactive", "answer questions and approvals here"),
    _switch("--wait", "stay until the run ends, and do not park it"),
    _VERBOSE,
    _switch("--json", "print one JSON object, on failure too", group="format"),
    _switch("--jsonl", "print each entry as it comes", group="format"),
    PROJECT,
)
_DECIDING = (
    _value("approvals", "ID", "one or more, of one run", nargs="+"),
    _value("--reason", "TEXT", "goes in the log, and to the script or model"),
    _value("--by", "NAME", "who decided (default: your user name)", type=_text),
    _FORCE,
    _USER,
    *_FOLLOWING,
)
_LISTENING = (
    _value("--host", "H", "the address to listen on (default: 127.0.0.1)"),
    _value("--port", "P", "default: 3141", type=int),
    _MODEL,
    PROJECT,
)
_LIFECYCLE = (
    _value("tools", "TOOL", "a tool, a file of them, or a glob", nargs="+"),
    _value("--to", "STAGE", "draft, reviewed or active (default: one step)", choices=["draft", "reviewed", "active"]),
    *_IN_PROJECT,
)

_RUNNING = {
    "run": Command(
        "running.start",
        "run a script, or one turn of an agent",
        _AGENT,
        _value("-s --script", "SCRIPT", "a script in src/scripts; add --help for its own flags"),
        _value("-p --prompt", "TEXT", "the message; piped input follows it"),
        _value("--attach", "FILE", "send an image, a PDF or a text file too; can be repeated", action="append"),
        Option("--stdin", "wait for piped input, or ignore it", action=argparse.BooleanOptionalAction),
        _value("--skill", "PATH", "use this skill, not the agent's"),
        _switch("--dry-run", "show what the model would get, and send nothing"),
        _AGENTS_DIR,
        _USER,
        *_LAUNCH,
        *_UNATTENDED,
        *_FOLLOWING,
        usage="axon run -s SCRIPT [--ARG VALUE ...] [options]\n       axon run [AGENT] [-p TEXT] [options]",
        shows_exit_codes=True,
    ),
    "call": Command(
        "running.start",
        "call one tool, through the gate",
        _value("tool", "TOOL", "a tool's name or id; add --help for its own flags", nargs="?"),
        *_LAUNCH,
        *_UNATTENDED,
        *_FOLLOWING,
        usage="axon call TOOL [--ARG VALUE ...] [options]",
        shows_exit_codes=True,
    ),
    "chat": Command("chat", "talk with an agent on the terminal", _AGENT, _AGENTS_DIR, _USER, *_LAUNCH, PROJECT),
    "approvals": Command(
        "log", "list the approvals and questions that wait", _switch("--all", "the settled ones too"), *_ANYWHERE
    ),
    "approve": Command(
        "running.resume",
        "approve a call, and carry its run on",
        *_DECIDING,
        _switch("--done", "the call was cut off but took effect, so do not repeat it"),
        _value("--result", "JSON", "with --done, what the call returned"),
        shows_exit_codes=True,
    ),
    "reject": Command("running.resume", "reject a call, and carry its run on", *_DECIDING, shows_exit_codes=True),
    "answer": Command(
        "running.deliver",
        "answer a question, and carry its run on",
        _value("question", "ID", "a question's id, as `axon approvals` shows it"),
        _value("value", "VALUE", "an option, text or JSON; - reads it from standard input", type=_text),
        _value("--by", "NAME", "who answered (default: your user name)", type=_text),
        _USER,
        *_FOLLOWING,
        shows_exit_codes=True,
    ),
    "send": Command(
        "running.deliver",
        "send an event, and carry on the run that takes it",
        _value("name", "NAME", "the event's name"),
        _value("data", "JSON", "its data (default: null); - reads it from standard input", nargs="?"),
        _value("--key", "KEY", "do nothing if an event of that name has had this key within 30 days"),
        _value("--by", "NAME", "who sent it (default: your user name)", type=_text),
        _USER,
        *_FOLLOWING,
        usage="axon send NAME [JSON] [options]",
        shows_exit_codes=True,
    ),
    "resume": Command(
        "running.resume",
        "carry on a run that was interrupted or has failed",
        _value("run", "RUN", "a run's id", group="runs", nargs="?"),
        _switch("--due", "every parked run whose wait is over", group="runs"),
        _switch("--check", "only replay RUN, or all parked and interrupted runs; exit 1 if one would not go on"),
        _switch("--retry-failed", "also retry the failures that the script caught; implies --force"),
        _FORCE,
        _USER,
        *_BUDGET,
        *_FOLLOWING,
        shows_exit_codes=True,
    ),
    "cancel": Command("log", "stop a run, whichever process has it", _RUN, *_ANYWHERE),
    "eval": Command(
        "evals",
        "score an eval's cases, or replay past runs, with no tool that writes",
        _value("name", "NAME", "a file in evals/", group="subject", nargs="?"),
        _value("--replay", "NAME", "run the past runs of this script or agent again", group="subject"),
        _value("--model", "M", "use this model; give two to compare them", action="append"),
        _value("--repeat", "N", "run each case so many times", type=_number(int, 1)),
        _value("--against", "RUN", "compare with that earlier eval"),
        _value("--min", "SCORE=MEAN", "exit 1 if the mean is lower; can be repeated", action="append"),
        _value("--junit", "FILE", "write a JUnit report too"),
        _value("--add", "RUN", "append that run's input and output to the cases, and run nothing"),
        _value("--last", "N", "with --replay, the latest so many runs (default: 50)", type=_number(int, 1)),
        _value("--judge", "TEXT", "with --replay, a rubric for the old and the new outputs", type=_text),
        _switch("--run-code", "with --replay, run a script that is not durable, though its own code may write"),
        _value("--concurrency", "N", "cases at a time (default: 20)", type=_number(int, 1)),
        *_BUDGET,
        _VERBOSE,
        *_IN_PROJECT,
        usage="axon eval NAME [options]\n       axon eval --replay SCRIPT_OR_AGENT [options]",
        shows_exit_codes=True,
    ),
}
_SERVING = {
    "serve": Command("serve", "serve the project over HTTP", *_LISTENING),
    "dev": Command(
        "serve",
        "serve on loopback, and restart when a file changes",
        _switch("--watched", argparse.SUPPRESS),
        *_LISTENING,
    ),
    "mcp": Command(
        "mcp",
        "serve the project to an MCP client, on standard input and output",
        _switch("--router", "offer one tool, which finds and runs the others"),
        _switch("--print-config", "print the entry for a client's settings"),
        _MODEL,
        PROJECT,
    ),
    "worker": Command(
        "worker",
        "run what is queued, and fire the schedules",
        _value("--concurrency", "N", "runs at a time (default: 20)", type=_number(int, 1)),
        _MODEL,
        PROJECT,
    ),
    "schedule": Command(
        "schedule",
        "list the schedules, with their next and last runs",
        _switch("--crontab", "print them as lines for the system's cron"),
        *_IN_PROJECT,
    ),
}
_LOG = {
    "runs": Command(
        "log",
        "list runs, the newest first",
        _value("--limit", "N", "default: 20", type=_number(int), default=20),
        _choice("--status", "STATUS", *STATES),
        _value("--thread", "NAME", "only those of that thread"),
        _switch("--evals", "list evals and replays, which are otherwise left out"),
        *_ANYWHERE,
    ),
    "events": Command(
        "log",
        "list the events that no run has taken, the newest first",
        _value("--limit", "N", "default: 20", type=_number(int, 1), default=20),
        _switch("--all", "the taken ones too"),
        *_ANYWHERE,
    ),
    "trace": Command(
        "log",
        "show a run as a tree, with time, tokens and cost",
        _RUN,
        _switch("--failed", "only what has failed"),
        _switch("--all", "a line for everything, even in a large batch"),
        *_ANYWHERE,
    ),
    "verify": Command(
        "log",
        "check the log's hash chains, and print each thread's head",
        _value("file", "BACKUP", "a copy of axon.db, or its folder; default: the project's log", nargs="?"),
        *_ANYWHERE,
    ),
    "prune": Command(
        "log",
        "remove finished threads",
        _value("--older-than", "AGE", "such as 30d or 12h", required=True),
        _switch("--dry-run", "only count them"),
        *_ANYWHERE,
    ),
    "erase": Command(
        "erase",
        "remove a principal's threads, memories, artifacts and events",
        _value("--principal", "NAME", "as `axon runs` shows it", required=True),
        _switch("--dry-run", "only count them"),
        *_ANYWHERE,
    ),
    "export": Command(
        "transfer",
        "write threads to standard output, as JSON Lines",
        _value("threads", "THREAD", "names or ids (default: all)", nargs="*"),
        _USER,
        PROJECT,
    ),
    "import": Command(
        "transfer",
        "add the threads of an export to the log",
        _value("file", "FILE", "default: standard input", nargs="?", default="-"),
        *_ANYWHERE,
    ),
    "gc": Command(
        "gc",
        "have the model review an agent's memory, and trim it",
        _value("agent", "AGENT", "an agent's name", group=ONE_REQUIRED, nargs="?"),
        _switch("--all", "every agent that has a memory", group=ONE_REQUIRED),
        _switch("--dry-run", "review it, and remove nothing"),
        _AGENTS_DIR,
        _MODEL,
        *_ANYWHERE,
    ),
}
_CATALOG = {
    "list": Command(
        "catalog",
        "list the tools, scripts, prompts, agents, skills and modules",
        _value("words", "WORD", "only those with each in their name or description", nargs="*"),
        _value("--search", "TEXT", "the same as WORD"),
        _value("--effect", "EFFECT", "only the tools with this effect, such as read-local, or just read"),
        _value("--limit", "N", "at most so many", type=_number(int)),
        _KIND,
        _AS_AGENT,
        *_ANYWHERE,
    ),
    "inspect": Command("catalog", "show the whole contract of one of them", _NAME, _KIND, *_ANYWHERE),
    "explain": Command("catalog", "say whether a name can be used, and why not", _NAME, _KIND, _AS_AGENT, *_ANYWHERE),
    "agents": Command("catalog", "list the agents", _AGENTS_DIR, *_ANYWHERE),
    "guide": Command(
        "catalog",
        "show what to run for context, for checks and for a handoff",
        _choice("purpose", "PURPOSE", "context", "check", "handoff", nargs="?"),
        *_IN_PROJECT,
    ),
    "doctor": Command("catalog", "look for faults, and exit 1 if there is one", *_ANYWHERE),
}
_WRITING = {
    "init": Command(
        "authoring.init",
        "make a new project",
        _value("folder", "DIR", "where (default: here)", nargs="?", default="."),
        _value("--model", "M", "the model to name in axon.toml (default: local/small)"),
        _JSON,
    ),
    "new": Command(
        "authoring.new",
        "write a new file, to start from",
        _choice("kind", "KIND", "tool", "script", "prompt", "route", "agent", "module", "resource", "hook", "eval"),
        _value("name", "NAME", "what to call it"),
        _switch("--commands", "a TOML file of command tools, not a Python tool"),
        _AGENTS_DIR,
        _MODEL,
        *_ANYWHERE,
    ),
    "edit": Command(
        "authoring.maintain",
        "open an agent's file in $EDITOR",
        _value("agent", "AGENT", "an agent's name"),
        _AGENTS_DIR,
        *_ANYWHERE,
    ),
    "prepare": Command("authoring.maintain", "write the types of the globals, for Pyright and ruff", *_IN_PROJECT),
    "scout": Command(
        "authoring.maintain",
        "propose command tools from a Makefile, package.json and justfile",
        _value("folder", "DIR", "where those are (default: the project root)", nargs="?"),
        _switch("--check", "exit 1 if the saved tools have drifted", group="action"),
        _switch("--write", "save them, and keep your edits", group="action"),
        *_IN_PROJECT,
    ),
    "promote": Command("authoring.promote", "move tools from draft to reviewed to active", *_LIFECYCLE),
    "demote": Command("authoring.promote", "move tools from active to reviewed to draft", *_LIFECYCLE),
    "enable": Command("authoring.maintain", "enable a module, for every process", _MODULE, *_ANYWHERE),
    "disable": Command("authoring.maintain", "disable a module, for every process", _MODULE, *_ANYWHERE),
    "config": Command(
        "authoring.maintain",
        "print the path of your own folder, or set it up",
        _choice("action", "ACTION", "path", "init"),
        _JSON,
    ),
}
TOPICS = {"Writing": _WRITING, "Running": _RUNNING, "Serving": _SERVING, "The catalog": _CATALOG, "The log": _LOG}
COMMANDS = {name: command for topic in TOPICS.values() for name, command in topic.items()}
