"""Tool schemas that providers refuse, and what they are sent instead."""

import copy
import json
import random

import pytest
from jsonschema import Draft202012Validator

from axon.engines.providers import PROVIDERS
from axon.engines.schemas import adapt_schema
from tests.support.provider import call

TEXT = {"type": "string"}
OPENAI, GEMINI = PROVIDERS["openai"], PROVIDERS["gemini"]


def adapted_property(schema, provider):
    return adapt_schema({"type": "object", "properties": {"x": schema}}, provider)["properties"]["x"]


def test_a_union_at_the_root_becomes_one_object_that_says_what_to_give():
    schema = {"properties": {"text": TEXT, "url": TEXT}, "anyOf": [{"required": ["text"]}, {"required": ["url"]}]}
    assert adapt_schema(schema, OPENAI) == {
        "type": "object",
        "properties": {"text": TEXT, "url": TEXT},
        "description": "Give text; or url.",
    }


def test_tagged_branches_keep_every_tag_and_require_what_they_share():
    def branch(tag):
        return {"properties": {"kind": {"const": tag}, tag: TEXT}, "required": ["kind", tag]}

    schema = {"oneOf": [{"$ref": "#/$defs/A"}, branch("b")], "$defs": {"A": branch("a")}}
    adapted = adapt_schema(schema, OPENAI)
    assert adapted["properties"] == {"kind": {"anyOf": [{"const": "a"}, {"const": "b"}]}, "a": TEXT, "b": TEXT}
    assert adapted["required"] == ["kind"]


def test_a_reference_into_a_flattened_branch_is_replaced_by_its_target():
    schema = {"anyOf": [{"properties": {"a": TEXT}}, {"properties": {"b": {"$ref": "#/anyOf/0/properties/a"}}}]}
    assert adapt_schema(schema, OPENAI)["properties"] == {"a": TEXT, "b": TEXT}


@pytest.mark.parametrize(
    ("provider", "schema", "expected"),
    [
        (OPENAI, {"type": ["array", "null"]}, {"type": ["array", "null"], "items": {}}),
        (OPENAI, {"type": "array", "items": [TEXT]}, {"type": "array", "prefixItems": [TEXT], "items": {}}),
        (OPENAI, {"minimum": 0, "exclusiveMinimum": True}, {"exclusiveMinimum": 0}),
        (OPENAI, {"type": "string", "required": True}, TEXT),
        (OPENAI, {"$ref": "#/$defs/missing"}, {}),
        (GEMINI, {"exclusiveMinimum": 0}, {"minimum": 0}),
        (GEMINI, {"prefixItems": [TEXT, TEXT], "items": False, "uniqueItems": True}, {"items": TEXT}),
        (GEMINI, {"type": "string", "format": "uri"}, TEXT),
    ],
)
def test_an_odd_rule_is_rewritten(provider, schema, expected):
    assert adapted_property(schema, provider) == expected


def test_names_and_data_that_look_like_keywords_are_kept():
    schema = {"properties": {"uniqueItems": TEXT, "format": TEXT}, "default": {"type": "array", "format": "csv"}}
    assert adapted_property(schema, GEMINI) == schema


def random_schema(chance, depth):
    """A schema, and a value that fits it."""
    kind = chance.choice(["number", "text", "const", "any"] + ["list", "tuple", "union", "object"] * bool(depth))
    if kind == "number":
        return {"type": "number", "exclusiveMinimum": 0, "exclusiveMaximum": 9}, chance.randint(1, 8)
    if kind == "text":
        return {"type": "string", "format": chance.choice(["uri", "date-time"])}, "text"
    if kind == "const":
        return {"const": "one"}, "one"
    if kind == "any":
        return chance.choice([(True, 1), ({"type": "array"}, [1]), ({"$ref": "#/$defs/rows"}, [])])
    first, value = random_schema(chance, depth - 1)
    second, other_value = random_schema(chance, depth - 1)
    if kind == "list":
        return {"type": "array", "items": first, "uniqueItems": True}, [value]
    if kind == "tuple":
        return {"type": "array", "prefixItems": [first, second], "items": False}, [value, other_value]
    if kind == "union":
        return {"anyOf": [first, second]}, value
    return {"type": "object", "properties": {"a": first, "b": second}, "required": ["a"]}, {"a": value}


def random_arguments(chance, depth):
    """The schema of a tool's arguments, and arguments that fit it."""
    if not depth or chance.random() < 0.3:
        name = f"p{chance.getrandbits(32)}"
        schema, value = random_schema(chance, 2)
        return {"type": "object", "properties": {name: schema}, "required": [name]}, {name: value}
    first, args = random_arguments(chance, depth - 1)
    second, other_args = random_arguments(chance, depth - 1)
    keyword = chance.choice(["anyOf", "oneOf", "allOf"])
    return {keyword: [first, second]}, args | other_args if keyword == "allOf" else args


def objects_in(node):
    if isinstance(node, dict):
        yield node
        node = list(node.values())
    if isinstance(node, list):
        for member in node:
            yield from objects_in(member)


@pytest.mark.parametrize("provider", [OPENAI, GEMINI], ids=["openai", "gemini"])
def test_any_schema_becomes_one_that_the_provider_takes_and_that_valid_arguments_fit(provider):
    chance = random.Random(18)
    for _ in range(80):
        schema, args = random_arguments(chance, 2)
        schema["$defs"] = {"rows": {"type": "array"}}
        original = copy.deepcopy(schema)
        Draft202012Validator(schema).validate(args)
        adapted = adapt_schema(schema, provider)
        assert schema == original
        assert adapted["type"] == "object"
        assert not adapted.keys() & {"anyOf", "oneOf", "allOf"}
        for node in objects_in(adapted):
            assert node.get("type") != "array" or isinstance(node["items"], dict)
            assert provider is OPENAI or not node.keys() & {"exclusiveMinimum", "prefixItems", "uniqueItems", "const"}
        Draft202012Validator.check_schema(adapted)
        Draft202012Validator(adapted).validate(args)
        assert adapt_schema(adapted, provider) == adapted


@pytest.mark.parametrize("name", ["chat/m", "claude/m"])
async def test_each_protocol_sends_the_adapted_schema(project, model, name):
    project.tool("def total(rows: list) -> int: ...")
    model.replies("ok")
    await project.request(model=name)
    assert '"items": {}' in json.dumps(model.requests[0]["tools"])


async def test_a_rule_that_was_not_sent_still_holds(project, model, monkeypatch):
    monkeypatch.setenv("GEMINI_API_KEY", "gemini-key")
    monkeypatch.setenv("GEMINI_BASE_URL", model.url)
    project.tool("""
        from typing import Annotated
        from msgspec import Meta

        def invert(x: Annotated[float, Meta(gt=0)]) -> float:
            return 1 / x
    """)
    model.replies(call("invert", x=0), "sorry")
    await project.request(model="gemini/m")
    assert model.offered["invert"]["parameters"]["properties"]["x"] == {"type": "number", "minimum": 0}
    assert model.said("tool")[0].startswith("Error: Bad call")
