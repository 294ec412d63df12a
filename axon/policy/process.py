"""The `process` rules: splits a shell line into its commands, and judges each."""

import re
import shlex
from collections.abc import Iterator, Sequence
from fnmatch import fnmatchcase
from typing import Any, NamedTuple

from axon.core.settings import Processes
from axon.policy.rules import Layer, PolicyVerdict

LONGEST_LINE = 20_000
MAX_PARTS = 500
# These are the grammar's node types that only join commands, or give them text.
_PLAIN = frozenset(
    "program list pipeline subshell compound_statement negated_command redirected_statement comment command "  # noqa: SIM905
    "command_name word number raw_string string string_content concatenation file_redirect file_descriptor "
    "herestring_redirect".split()
)
_JOINING = ("program", "list", "pipeline", "subshell", "compound_statement", "redirected_statement", "command")
_WORDS = ("command_name", "word", "number", "raw_string", "string", "concatenation")
_HARMLESS_REDIRECTION = r"[\d&]*(>>?|<) ?/dev/null|\d*[<>]&[\d-]"
# These run text or a program of their own choosing, which a deny rule cannot see.
_RUNNERS = r"(ba|da|z|k|c|fi)?sh|eval|exec|source|\.|env|xargs|alias|trap|find|awk|python[\d.]*|perl|ruby|node"


class ParsedLine(NamedTuple):
    """A shell line as a list of commands.

    Attributes:
        commands: The words of each.
        doubt: What keeps the commands from being known for sure, if anything does.
    """

    commands: list[list[str]]
    doubt: str | None


def judge(layers: Sequence[Layer], text: str) -> PolicyVerdict | None:
    """The strictest verdict of any layer on a shell line, or None to allow it."""
    with_rules = [layer for layer in layers if layer.policy.process.deny or layer.policy.process.allow is not None]
    if not with_rules:
        return None
    line = split(text)
    first_ask = None
    for name, policy in with_rules:
        for verdict in _verdicts(name, policy.process, line):
            if verdict.action == "deny":
                return verdict
            first_ask = first_ask or verdict
    return first_ask


def _verdicts(layer: str, rules: Processes, line: ParsedLine) -> Iterator[PolicyVerdict]:
    """Every reason that one layer has to deny a line, or to ask about it."""
    for words in line.commands:
        shown = shlex.join(words)[:200]
        without_folder = [_basename(words[0]), *words[1:]]
        for rule in rules.deny:
            pattern = [word for word in rule.split() if word != "*"] or ["*"]
            if _matches([*pattern, "*"], without_folder) or _matches(rule.split(), words):
                yield PolicyVerdict("deny", layer, f"process.deny {rule!r}")
            elif _might_match(pattern, words, has_allow_list=rules.allow is not None):
                yield PolicyVerdict("ask", layer, f"`{shown}` might do what process.deny {rule!r} forbids")
        if rules.allow is not None and not any(_matches(rule.split(), words) for rule in rules.allow):
            yield PolicyVerdict("deny", layer, f"`{shown}` is not in process.allow {list(rules.allow)}")
    if line.doubt:
        yield PolicyVerdict("ask", layer, f"process rules cannot judge {line.doubt}")


def _matches(pattern: list[str], words: list[str]) -> bool:
    """Whether a command matches a rule, word by word. A last `*` stands for any further words, or none."""
    if pattern[-1:] == ["*"]:
        pattern = pattern[:-1]
        words = words[: len(pattern)]
    return len(pattern) == len(words) and all(map(fnmatchcase, words, pattern))


def _might_match(pattern: list[str], words: list[str], *, has_allow_list: bool) -> bool:
    """Whether a command could be a denied one in disguise. The comments give examples for `git push`."""
    names = [_basename(word) for word in words]
    # It has the rule's words in order, with others between them: `git -C x push`.
    remaining = iter(names)
    if all(any(fnmatchcase(name, wanted) for name in remaining) for wanted in pattern):
        return True
    # The shell would expand a word: `g?t push`, or `git p*sh`.
    expands = [bool(re.search(r"[*?\[{]", word)) for word in words]
    if expands[0] or (any(expands) and any(fnmatchcase(name, pattern[0]) for name in names)):
        return True
    # It runs another command: `sh -c ...`. With an allow list, the author has chosen to trust those that are on it.
    if has_allow_list:
        return False
    programs = [names[0], *(name for name in names if name != ".")]  # As an argument, `.` is only a folder.
    return any(re.fullmatch(_RUNNERS, name) for name in programs)


def _basename(word: str) -> str:
    return word.rpartition("/")[2]


def split(line: str) -> ParsedLine:
    """Parses a shell line with the tree-sitter grammar of bash."""
    # The parser's time can grow with the square of these.
    if len(line) > LONGEST_LINE or len(re.findall(r"[|(`]", line)) > MAX_PARTS:
        return ParsedLine([], f"a line of over {LONGEST_LINE:,} characters, or {MAX_PARTS:,} pipes and brackets")
    import tree_sitter
    import tree_sitter_bash

    source = line.encode(errors="replace")
    root = tree_sitter.Parser(tree_sitter.Language(tree_sitter_bash.language())).parse(source).root_node
    commands = [_command_words(node) for node in _walk(root) if node.type == "command"]
    return ParsedLine([words for words in commands if words], _first_doubt(line, source, root))


def _command_words(command: Any) -> list[str]:
    """A command's words with their quotes removed, and without its redirections and assignments."""
    words = []
    for child in command.children:
        if not child.type.endswith(("_redirect", "assignment", "comment")):
            text = child.text.decode()
            words.append("".join(_shell_words(text) or [text]))
    return words


def _first_doubt(line: str, source: bytes, root: Any) -> str | None:
    if root.has_error:
        return "syntax that could not be parsed"
    # At these characters, the grammar and bash could disagree on what is a word, or a comment.
    if re.search(r"\\\n|[^\S \t\n]|[\x00-\x08\x0b-\x1f\x7f]", line):
        return "a line continuation or an unusual space"
    if _is_misread(root, source):
        return "a word that bash may read in another way"
    for node in _walk(root):
        if node.type in _JOINING:
            continue
        text = node.text.decode()
        if node.type == "file_redirect" and not re.fullmatch(_HARMLESS_REDIRECTION, text):
            return f"the redirection `{text}`"
        has_expansion = node.type in ("word", "string_content") and re.search(r"`|\$[({\[\w]", text)
        if node.type not in _PLAIN or has_expansion:
            return f"`{text[:60]}`"
    return None


def _is_misread(root: Any, source: bytes) -> bool:
    """Whether bash might find other words than the grammar did.

    The grammar drops some escapes, and parts or joins words at a bracket, a `!` or a `#` where bash does not.
    """
    end = 0
    follows_word = False
    for token in _tokens(root):
        gap = source[end : token.start_byte]
        if gap.strip():  # The grammar has skipped some text.
            return True
        is_wordlike = token.type in _WORDS or token.type in ("{", "}", "!", "$", "comment")
        if follows_word and not gap and (is_wordlike or token.type == "file_descriptor"):
            return True
        if token.type in _WORDS and _is_ambiguous(token):
            return True
        end = token.end_byte
        follows_word = is_wordlike
    return bool(source[end:].strip())


def _is_ambiguous(word: Any) -> bool:
    text = word.text.decode()
    if word.type != "raw_string" and re.search(r'``|\$\$|\$".', text, re.DOTALL):
        return True
    if word.type == "command_name" and text == "!":
        return True
    return len(_shell_words(text)) != 1


def _tokens(root: Any) -> Iterator[Any]:
    """The whole words and the punctuation of a syntax tree, in order."""
    stack = [root]
    while stack:
        node = stack.pop()
        if node.children and node.type not in _WORDS:
            stack += reversed(node.children)
        elif node is not root:
            yield node


def _walk(root: Any) -> Iterator[Any]:
    """Every named node of a syntax tree, in order."""
    stack = [root]
    while stack:
        node = stack.pop()
        yield node
        stack += reversed(node.named_children)


def _shell_words(text: str) -> list[str]:
    """The words that a shell would find in `text`. There are none if a quote is left open."""
    try:
        return shlex.split(text) if re.search(r"""['"\\\s]""", text) else [text]
    except ValueError:
        return []
