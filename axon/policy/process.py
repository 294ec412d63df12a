"""The `process` rules: splits a shell line into its commands, and judges each."""

import re
import shlex
from collections.abc import Iterator, Sequence
from fnmatch import fnmatchcase
from typing import Any, NamedTuple

from axon.policy.rules import Layer, PolicyVerdict

LONGEST, MOST_PARTS = 20_000, 500
# Syntax that only joins commands, or gives them text.
_PLAIN = frozenset(
    "program list pipeline subshell compound_statement negated_command redirected_statement comment command "  # noqa: SIM905
    "command_name word number raw_string string string_content concatenation file_redirect file_descriptor "
    "herestring_redirect".split()
)
_JOINING = ("program", "list", "pipeline", "subshell", "compound_statement", "redirected_statement", "command")
_WORDS = ("command_name", "word", "number", "raw_string", "string", "concatenation")
# These run text or a program of their own choosing, which a deny rule cannot see.
_RUNNERS = r"(ba|da|z|k|c|fi)?sh|eval|exec|source|\.|env|xargs|alias|trap|find|awk|python[\d.]*|perl|ruby|node"


class Line(NamedTuple):
    """`doubt` names what keeps its commands from being known for sure."""

    commands: list[list[str]]
    doubt: str | None


def split(line: str) -> Line:
    if len(line) > LONGEST or len(re.findall(r"[|(`]", line)) > MOST_PARTS:  # The parser can take their square.
        return Line([], f"a line of over {LONGEST:,} characters, or {MOST_PARTS:,} pipes and brackets")
    import tree_sitter
    import tree_sitter_bash

    source = line.encode(errors="replace")
    root = tree_sitter.Parser(tree_sitter.Language(tree_sitter_bash.language())).parse(source).root_node
    commands, doubts = [], ["syntax that could not be parsed"] if root.has_error else []
    # Where this grammar and bash could disagree on what is a word, or a comment.
    if re.search(r"\\\n|[^\S \t\n]|[\x00-\x08\x0b-\x1f\x7f]", line):
        doubts.append("a line continuation or an unusual space")
    if _is_misread(root, source):
        doubts.append("a word that bash may read in another way")
    for node in _walk(root):
        text = node.text.decode() if node.type not in _JOINING else ""
        if node.type == "command":
            commands.append([_word(child.text.decode()) for child in node.children if _is_word(child)])
        elif node.type == "file_redirect" and not re.fullmatch(r"[\d&]*(>>?|<) ?/dev/null|\d*[<>]&[\d-]", text):
            doubts.append(f"the redirection `{text}`")
        elif node.type not in _PLAIN or (node.type in ("word", "string_content") and re.search(r"`|\$[({\[\w]", text)):
            doubts.append(f"`{text[:60]}`")
    return Line(list(filter(None, commands)), next(iter(doubts), None))


def _is_misread(root: Any, source: bytes) -> bool:
    """The grammar drops some escapes, and parts or joins words at a bracket, a `!` or a `#` where bash does not."""
    nodes, end, was_word = [root], 0, False
    while nodes:
        node = nodes.pop()
        is_word = node.type in _WORDS
        if node.children and not is_word:
            nodes += reversed(node.children)
        elif node is not root:
            gap, is_wordlike = source[end : node.start_byte], is_word or node.type in ("{", "}", "!", "$", "comment")
            if gap.strip() or (was_word and not gap and (is_wordlike or node.type == "file_descriptor")):
                return True
            text = node.text.decode()
            is_odd = node.type != "raw_string" and re.search(r'``|\$\$|\$".', text, re.DOTALL)
            if is_word and (is_odd or (node.type, text) == ("command_name", "!") or len(_pieces(text)) != 1):
                return True
            end, was_word = node.end_byte, is_wordlike
    return bool(source[end:].strip())


def _walk(root: Any) -> Iterator[Any]:
    nodes = [root]
    while nodes:
        yield (node := nodes.pop())
        nodes += reversed(node.named_children)


def _is_word(node: Any) -> bool:
    return not node.type.endswith(("_redirect", "assignment", "comment"))


def _word(text: str) -> str:
    return "".join(_pieces(text) or [text])


def _pieces(text: str) -> list[str]:
    try:
        return shlex.split(text) if re.search(r"""['"\\\s]""", text) else [text]
    except ValueError:
        return []


def judge(layers: Sequence[Layer], text: str) -> PolicyVerdict | None:
    ruled = [
        (name, policy.process) for name, policy in layers if policy.process.deny or policy.process.allow is not None
    ]
    if not ruled:
        return None
    line, ask = split(text), None
    for name, rules in ruled:
        for words in line.commands:
            shown = shlex.join(words)[:200]
            for rule in rules.deny:
                pattern = [word for word in rule.split() if word != "*"] or ["*"]
                if _fits([*pattern, "*"], [words[0].rpartition("/")[2], *words[1:]]) or _fits(rule.split(), words):
                    return PolicyVerdict("deny", name, f"process.deny {rule!r}")
                if _might_be(pattern, words, vouched=rules.allow is not None):
                    ask = ask or PolicyVerdict("ask", name, f"`{shown}` might do what process.deny {rule!r} forbids")
            if rules.allow is not None and not any(_fits(rule.split(), words) for rule in rules.allow):
                return PolicyVerdict("deny", name, f"`{shown}` is not in process.allow {list(rules.allow)}")
        if line.doubt:
            ask = ask or PolicyVerdict("ask", name, f"process rules cannot judge {line.doubt}")
    return ask


def _fits(pattern: list[str], words: list[str]) -> bool:
    """Word by word. A last `*` stands for any further words, or none."""
    if pattern[-1:] == ["*"]:
        pattern, words = pattern[:-1], words[: len(pattern) - 1]
    return len(pattern) == len(words) and all(map(fnmatchcase, words, pattern))


def _might_be(pattern: list[str], words: list[str], vouched: bool) -> bool:
    """As `git -C x push`, `sh -c ...` and `git p*sh` might be `git push`."""
    names = [word.rpartition("/")[2] for word in words]
    rest = iter(names)
    if all(any(fnmatchcase(name, wanted) for name in rest) for wanted in pattern):
        return True
    expands = [bool(re.search(r"[*?\[{]", word)) for word in words]
    if expands[0] or (any(expands) and any(fnmatchcase(name, pattern[0]) for name in names)):
        return True
    return not vouched and any(re.fullmatch(_RUNNERS, name) for name in (names[0], *(n for n in names if n != ".")))
