"""Seeded property tests of the parsers and the policy."""

import json
import subprocess
from contextlib import suppress
from itertools import pairwise
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import Mock

import msgspec
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

import axon
from axon.catalog.prompts import Prompt
from axon.cli.parsing import script_flags
from axon.contracts.parameters import Parameters
from axon.contracts.tool import EFFECTS, Contract, Tool
from axon.contracts.validator import ValidationError
from axon.core.settings import Policy
from axon.engines.base import Listener, ModelResponse
from axon.engines.protocols.anthropic_reply import MessagesAssembler
from axon.engines.protocols.openai_chat_reply import ChatAssembler
from axon.engines.transport.sse import Framer
from axon.policy import process as commands
from axon.policy.rules import Layer, decide
from tests.support.provider import call, chat_response, delta, messages_response, piece

WORDS = ["type", "text", "thinking", "signature", "index", "name", "input", "error", "usage", "cost", "tool_use"]
WORDS += ["reasoning_details", "reasoning.text", "thinking_blocks", "refusal", "content", "message", "code"]


def split(data, draw):
    cuts = sorted(draw(st.lists(st.integers(0, len(data)), max_size=12)))
    return [data[a:b] for a, b in pairwise([0, *cuts, len(data)])]


lines = st.lists(st.text(st.characters(codec="utf-8", exclude_characters="\r\n"), min_size=1), min_size=1, max_size=3)


@given(
    st.lists(lines, max_size=5),
    st.sampled_from(["\n", "\r\n", "\r"]),
    st.sampled_from(["", ": ping", "event: x"]),
    st.data(),
)
def test_events_survive_any_line_ending_and_any_split(events, ending, noise, data):
    text = "".join(ending.join([noise, *(f"data: {line}" for line in event), "", ""]) for event in events)
    framer = Framer()
    found = [event for part in split(text.encode(), data.draw) for event in framer.feed(part)]
    assert found == ["\n".join(event).encode() for event in events]


arguments = st.dictionaries(
    st.text(max_size=3), st.text('{}"a ') | st.dictionaries(st.just("k"), st.integers()), max_size=3
)


@given(st.lists(arguments, max_size=4), st.sampled_from(["index", "zero", "none"]), st.booleans(), st.data())
def test_calls_survive_any_split_of_their_arguments(calls, indexing, repeats_name, data):
    assembler = ChatAssembler(Listener())
    for number, args in enumerate(calls):
        index = {"index": number, "zero": 0, "none": None}[indexing]
        assembler.feed(json.dumps(piece("f", index=index, id=f"id{number}")).encode())
        for part in split(json.dumps(args), data.draw):
            assembler.feed(json.dumps(piece("f" if repeats_name else None, part, index=index)).encode())
    assembler.feed(json.dumps(delta("stop")).encode())
    assert [json.loads(call.arguments) for call in assembler.finish().calls] == calls


scraps = st.recursive(
    st.none() | st.booleans() | st.integers(-1, 2) | st.sampled_from(WORDS),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(WORDS), inner, max_size=3),
    max_leaves=5,
)
CHAT = chat_response(["Hi there", call("f", a=1)], 1).parts[:-1]
MESSAGES = messages_response(["Hi there", call("f", a=1)], 1).parts


def damaged(node, draw):
    """A JSON value with one part, at any depth, replaced or added."""
    if not (node and isinstance(node, dict | list)) or not draw(st.integers(0, 5)):
        return draw(scraps)
    if isinstance(node, dict):
        key = draw(st.sampled_from([*node, draw(st.sampled_from(WORDS))]))
        node[key] = damaged(node.get(key), draw)
    else:
        index = draw(st.sampled_from(range(len(node))))
        node[index] = damaged(node[index], draw)
    return node


EACH_PROTOCOL = pytest.mark.parametrize(
    ("assembler", "frames"), [(ChatAssembler, CHAT), (MessagesAssembler, MESSAGES)], ids=["chat", "messages"]
)


def events_in(frames):
    return [json.loads(frame.removeprefix(b"data: ")) for frame in frames]


def assemble(assembler_class, events):
    assembler = assembler_class(Listener())
    for event in events:
        assembler.feed(json.dumps(event).encode())
    return assembler.finish()


@EACH_PROTOCOL
@given(data=st.data())
def test_unknown_fields_never_change_a_reply(assembler, frames, data):
    events = events_in(frames)
    for event in events:
        event["a_field_of_the_future"] = data.draw(scraps)
    response = assemble(assembler, events)
    assert response.text == "Hi there"
    assert [(each.name, json.loads(each.arguments)) for each in response.calls] == [("f", {"a": 1})]
    assert response.usage.tokens == 15


@EACH_PROTOCOL
def test_a_damaged_stream_gives_a_well_typed_reply_or_a_providers_error(assembler, frames):
    outcomes = set()

    @given(st.data())
    def check(data):
        events = events_in(frames)
        for at in data.draw(st.lists(st.integers(0, len(events) - 1), min_size=1, max_size=3)):
            events[at] = damaged(events[at], data.draw)
        try:
            response = assemble(assembler, events)
        except (axon.ProviderError, msgspec.DecodeError):  # The transport turns the second into the first.
            outcomes.add("error")
            return
        outcomes.add("reply")
        # Decoding checks the type of every field.
        assert msgspec.json.decode(msgspec.json.encode(response), type=ModelResponse) == response

    check()
    assert outcomes == {"reply", "error"}


SYNTAX = [*"ab ;|&()'\"#\\\n{}!$`=<>*", " a ", " b ", "&&", "||", "$(", "<<<", ">/dev/null", "2>&1", "; }", "{ "]


@example("a \\ #&& b")
@example("!./a")
@given(st.lists(st.sampled_from(SYNTAX), max_size=10).map("".join))
def test_bash_runs_no_command_that_a_rule_was_not_shown(line):
    if not (found := commands.split(line)).doubt:
        spy = 'PATH=/none; set -f +B; command_not_found_handle() { local IFS=,; printf "%s\\0" "$*" >&9; }\n'
        spy += 'exec 9>&1 >&2; eval -- "$0"; wait'
        with TemporaryDirectory() as folder:
            ran = subprocess.run(["bash", "-c", spy, line], capture_output=True, input="", text=True, cwd=folder).stdout
        assert set(ran.split("\0")[:-1]) <= set(map(",".join, found.commands))


def target(text: str = "", n: int = 0, on: bool = False, tag: list[str] = ()): ...


@given(st.text(), st.integers(-(2**62), 2**62), st.booleans(), st.lists(st.text(), min_size=1, max_size=3))
def test_flags_carry_any_value(text, n, on, tags):
    words = [f"--text={text}", "--n", str(n), "--on" if on else "--no-on", "-v", *(f"--tag={tag}" for tag in tags)]
    values, left = script_flags.take(words, Parameters(target), Path("/"))
    assert Parameters(target).validate(values) == {"text": text, "n": n, "on": on, "tag": tags}
    assert left == ["-v"]


@given(
    st.lists(st.sampled_from(["--text", "--n", "--on", "--no-on", "--tag", "--", "=", "--n=", "1", "-1"]) | st.text())
)
def test_any_words_give_typed_values_or_a_clear_error(words):
    with suppress(ValidationError):
        values = Parameters(target).validate(script_flags.take(words, Parameters(target), Path("/"))[0])
        assert [type(values[name]) for name in ("text", "n", "on")] == [str, int, bool]


@given(
    st.lists(
        st.sampled_from(["---", "----", "", "description: x", "vars:", "  a: 1", "prose", "# h", "a: b: c", "- x"])
    )
)
def test_front_matter_never_swallows_prose(parts):
    with suppress(axon.ConfigError):
        prompt = Prompt(Path("p.md"), "\n".join(parts))
        assert prompt.body.count("prose") == parts.count("prose")


rules = st.lists(
    st.sampled_from(["*", "f", "kit.f", "g", "kit.*", "effect:*", "effect:write-*", "effect:none"]), max_size=2
)
layers = st.builds(
    lambda **p: Layer("layer", Policy(**p)), deny=rules, ask=rules, confirm=rules, allow=rules, only=st.none() | rules
)


@given(st.lists(layers, min_size=1, max_size=3), layers, st.sampled_from(EFFECTS))
def test_a_further_layer_never_loosens(outer, inner, effect):
    function = Mock()
    tool = Tool("kit.f", "f", function, function, Contract(effect))

    def strictness(layers):
        objection = decide(layers, tool)
        return [None, "confirm", "ask", "deny"].index(objection and objection.action)

    assert strictness([*outer, inner]) >= strictness(outer)
    assert strictness([*outer, Layer("lax", Policy(allow=("*",)))]) == strictness(outer)
    assert strictness([*outer, Layer("wary", Policy(confirm=("*",)))]) == max(strictness(outer), 1)
