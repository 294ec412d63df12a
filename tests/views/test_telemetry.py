"""OpenTelemetry spans, as a collector on loopback receives them."""

import json
import os

from axon.testing import call
from tests.support.approvals import SEND
from tests.support.collector import spans as spans
from tests.support.ports import free_port
from tests.support.provider import block, error, message


def attributes(span):
    return {each.key: getattr(each.value, each.value.WhichOneof("value")) for each in span.attributes}


def test_a_run_is_a_tree_of_spans_with_no_content(project, model, spans):
    project.tool("def find(word: str): raise ValueError(word)")
    project.script("await axon.request('private question')")
    model.replies(call("find", word="private word"), "private answer")
    project.axon("run", "-s", "main")
    names = {span.span_id: span.name for span in spans}
    assert [(span.name, names.get(span.parent_span_id)) for span in spans] == [
        ("chat m", "invoke_agent default"),
        ("execute_tool kit.find", "invoke_agent default"),
        ("chat m", "invoke_agent default"),
        ("invoke_agent default", "invoke_workflow main"),
        ("invoke_workflow main", None),
    ]
    assert attributes(spans[0]).items() >= {"gen_ai.provider.name": "chat", "gen_ai.usage.input_tokens": 10}.items()
    assert spans[1].status.code == 2
    assert "private" not in str(spans)
    assert all(span.start_time_unix_nano <= span.end_time_unix_nano for span in spans)


def test_content_is_a_choice_and_a_resume_repeats_no_request(project, model, spans):
    project.settings("otel.content = true")
    project.write(".env", "MY_TOKEN=real-secret")
    project.tool(SEND)
    model.replies(call("send", to="ann"), "Sent.")
    project.axon("approve", *project.json("run", "-p", "Use real-secret", code=5)["approvals"])
    assert sum(attributes(span).get("gen_ai.usage.output_tokens", 0) for span in spans) == 10
    assert attributes(spans[-3])["gen_ai.tool.call.result"] == "sent to ann"
    assert "Use [secret:MY_TOKEN]" in attributes(spans[-1])["gen_ai.input.messages"]


def test_a_request_that_fails_has_its_span(project, model, spans):
    model.replies(error(500), error(400))
    project.axon("run", code=3)
    assert [(span.name, span.status.code) for span in spans] == [("chat m", 2)] * 2 + [("invoke_agent default", 2)]


def test_a_collector_that_is_down_or_switched_off_harms_nothing(project, spans):
    project.script("print('done')")
    down = os.environ | {"OTEL_EXPORTER_OTLP_ENDPOINT": f"http://127.0.0.1:{free_port()}"}
    assert project.axon("run", "-s", "main", env=down).stdout == "done\n"
    project.settings("otel.enabled = false")
    project.axon("run", "-s", "main")
    assert spans == []


def test_a_request_has_the_conventions_names_for_its_provider_usage_and_finish(project, model, spans):
    provider = f'[providers.xai]\nbase_url = "{model.url}"\napi = "messages"\napi_key = "a-made-up-key"'
    project.settings(f"otel.content = true\n{provider}", model="xai/m")
    project.tool()
    counts = {"cache_creation_input_tokens": 7, "output_tokens_details": {"thinking_tokens": 3}}
    cut_short = message(block(0, {"type": "text", "text": "It is"}), stop="max_tokens", **counts)
    model.replies(error(500), call("add", a=1, b=2), cut_short)
    project.axon("run", "-p", "Add", code=3)
    requests = [attributes(span) for span in spans if span.name == "chat m"]
    reasons = [request["gen_ai.response.finish_reasons"].values[0].string_value for request in requests]
    assert reasons == ["error", "tool_call", "length"]
    assert json.loads(requests[-1]["gen_ai.output.messages"])[0]["finish_reason"] == "length"
    assert requests[-1]["gen_ai.provider.name"] == "x_ai"
    assert requests[-1]["gen_ai.usage.cache_write.input_tokens"] == 7
    assert requests[-1]["gen_ai.usage.reasoning.output_tokens"] == 3
