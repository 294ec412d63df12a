"""A scripted model provider on loopback. It is as strict about requests as the real ones."""

import json
import re
import threading
from contextlib import suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import count, pairwise

from axon.testing import ScriptedModel
from axon.testing import call as call
from axon.testing.strict import Unscripted

STALL = object()  # In a response's parts: send nothing more.
DROP = object()  # In a response's parts: cut the connection.
ITEM_NUMBERS = count(1)


@dataclass
class Response:
    """A raw HTTP response, sent part by part. A part is bytes, seconds or an event to wait for, STALL or DROP."""

    parts: list
    status: int = 200
    headers: dict = field(default_factory=dict)


def frame(event):
    return f"data: {event if isinstance(event, str) else json.dumps(event)}\n\n".encode()


def sse(*events):
    """A response that streams those events. Anything but a dict or text is a part as it is."""
    return Response([frame(event) if isinstance(event, dict | str) else event for event in events])


def error(status, message="no", headers=None, **more):
    return Response([json.dumps({"error": {"message": message, **more}}).encode()], status, headers or {})


def delta(finish=None, **fields):
    """A chunk of a Chat Completions stream."""
    return {"choices": [{"index": 0, "delta": fields, "finish_reason": finish}]}


def piece(name=None, arguments="", **fields):
    """A chunk of a Chat Completions stream with a part of a tool call."""
    return delta(tool_calls=[{"function": {"name": name, "arguments": arguments}, **fields}])


def block(index, opening, *deltas):
    """The events of one content block in a Messages stream."""
    return [
        {"type": "content_block_start", "index": index, "content_block": opening},
        *({"type": "content_block_delta", "index": index, "delta": change} for change in deltas),
        {"type": "content_block_stop", "index": index},
    ]


def message(*blocks, stop="end_turn", **usage):
    """A whole Messages stream with those blocks."""
    return sse(
        {"type": "message_start", "message": {"id": "m", "usage": {"input_tokens": 10, "output_tokens": 1} | usage}},
        *(event for events in blocks for event in events),
        {"type": "message_delta", "delta": {"stop_reason": stop}, "usage": {"output_tokens": 5}},
        {"type": "message_stop"},
    )


def words(text):
    return re.findall(r"\S+\s*|\s+", text)


def chat_response(items, serial):
    events = []
    for index, item in enumerate(items):
        if isinstance(item, str):
            events += [delta(content=word) for word in words(item)]
        else:
            events.append(piece(item.name, json.dumps(item.args), index=index, id=f"call_{serial}_{index}"))
    usage = {"choices": [], "usage": {"prompt_tokens": 10, "completion_tokens": 5, "total_tokens": 15}}
    return sse(*events, delta("stop" if isinstance(items[-1], str) else "tool_calls"), usage, "[DONE]")


def messages_response(items, serial):
    blocks = []
    for index, item in enumerate(items):
        if isinstance(item, str):
            texts = [{"type": "text_delta", "text": word} for word in words(item)]
            blocks.append(block(index, {"type": "text", "text": ""}, *texts))
        else:
            use = {"type": "tool_use", "id": f"toolu_{serial}_{index}", "name": item.name, "input": {}}
            blocks.append(block(index, use, {"type": "input_json_delta", "partial_json": json.dumps(item.args)}))
    return message(*blocks, stop="end_turn" if isinstance(items[-1], str) else "tool_use")


def says(text, phase=None, annotations=()):
    """A message item of a Responses reply."""
    part = {"type": "output_text", "text": text, "annotations": list(annotations)}
    item = {"type": "message", "id": f"msg_{next(ITEM_NUMBERS)}", "role": "assistant", "status": "completed"}
    return item | {"content": [part]} | ({"phase": phase} if phase else {})


def asks(name, call_id, **args):
    """A call item of a Responses reply."""
    item = {"type": "function_call", "id": f"fc_{next(ITEM_NUMBERS)}", "status": "completed"}
    return item | {"call_id": call_id, "name": name, "arguments": json.dumps(args, separators=(",", ":"))}


def thinks(*summaries, encrypted="sealed"):
    """A reasoning item of a Responses reply."""
    summary = [{"type": "summary_text", "text": text} for text in summaries]
    return {"type": "reasoning", "id": f"rs_{next(ITEM_NUMBERS)}", "summary": summary, "encrypted_content": encrypted}


def item_events(item):
    """The events of one item in a Responses stream."""
    events = []
    for part in item.get("summary", []):
        events.append({"type": "response.reasoning_summary_part.added"})
        events += [{"type": "response.reasoning_summary_text.delta", "delta": word} for word in words(part["text"])]
        events.append({"type": "response.reasoning_summary_part.done"})
    for part in item.get("content", []):
        text = part.get("text") or part.get("refusal", "")
        events += [{"type": f"response.{part['type']}.delta", "delta": word} for word in words(text)]
    if "arguments" in item:
        events.append({"type": "response.function_call_arguments.delta", "delta": item["arguments"]})
    opening = {field: item[field] for field in ("type", "id", "phase") if field in item}
    added = {"type": "response.output_item.added", "item": opening}
    return [added, *events, {"type": "response.output_item.done", "item": item}]


def output(*items, status="completed", **fields):
    """A whole Responses stream with those items. `fields` go in the response of its last event."""
    whole = {"status": status, "output": items, "usage": {"input_tokens": 10, "output_tokens": 5}} | fields
    return sse(
        {"type": "response.created", "response": {"status": "in_progress", "output": [], "usage": None}},
        *(event for item in items for event in item_events(item)),
        {"type": f"response.{status}", "response": whole},
    )


def responses_response(items, serial):
    made = [
        says(item) if isinstance(item, str) else asks(item.name, f"call_{serial}_{index}", **item.args)
        for index, item in enumerate(items)
    ]
    return output(*made)


def check_responses(body):
    """Fails for a Responses request that a real provider would refuse, or would store."""
    waiting = []
    used = set()
    assert body["store"] is False
    assert body.get("max_output_tokens", 16) >= 16
    for item, following in pairwise([*body["input"], {}]):
        kind = item.get("type")
        if kind == "function_call":
            assert item["call_id"] not in used, "an id is reused"
            assert isinstance(json.loads(item["arguments"]), dict)
            used.add(item["call_id"])
            waiting.append(item["call_id"])
        elif kind == "function_call_output":
            assert item["call_id"] in waiting, "a result has no call"
            waiting.remove(item["call_id"])
        elif kind == "reasoning":
            assert item.get("encrypted_content"), "reasoning was not stored"
            assert following.get("id"), "reasoning lacks the item that follows it"
        elif item.get("role") == "user":
            assert not waiting, "a call has no result"
    assert not waiting, "a call has no result"


def check_chat(body):
    """Fails for a Chat Completions request that a real provider would refuse."""
    waiting = []
    used = set()
    for tool in body.get("tools", []):
        assert re.fullmatch(r"[a-zA-Z0-9_-]{1,64}", tool["function"]["name"])
    for sent in body["messages"]:
        if sent["role"] == "tool":
            assert waiting, "a result has no call"
            assert sent["tool_call_id"] == waiting.pop(0), "a result is out of order"
            continue
        assert not waiting, "a call has no result"
        assert sent.get("content") or (sent.get("tool_calls") and "content" not in sent), "empty content"
        for made in sent.get("tool_calls", []):
            assert made["id"], "an id is empty"
            assert made["id"] not in used, "an id is reused"
            assert isinstance(json.loads(made["function"]["arguments"]), dict)
            used.add(made["id"])
            waiting.append(made["id"])
    assert not waiting, "a call has no result"


def check_messages(body):
    """Fails for a Messages request that a real provider would refuse."""
    waiting = []
    used = set()
    assert body["max_tokens"] > 0
    assert json.dumps(body).count('"cache_control"') <= 4
    for sent in body["messages"]:
        assert sent["content"], "empty content"
        assert [part["tool_use_id"] for part in sent["content"] if part["type"] == "tool_result"] == waiting
        waiting = [part["id"] for part in sent["content"] if part["type"] == "tool_use"]
        assert all(re.fullmatch(r"[a-zA-Z0-9_-]+", id) and id not in used for id in waiting)
        used.update(waiting)
        assert all(part["text"].strip() for part in sent["content"] if part["type"] == "text"), "empty text"
    assert not waiting, "a call has no result"


# By the last part of a request's path: how to check the request, and how to build a reply.
PROTOCOLS = {
    "completions": (check_chat, chat_response),
    "messages": (check_messages, messages_response),
    "responses": (check_responses, responses_response),
}


class Provider(ThreadingHTTPServer, ScriptedModel):
    """The kit's scripted model, behind the wire protocols, where other processes can reach it.

    A reply is text, a call, a list of those, a Response, or a function from the request's body to one of them.
    """

    request_queue_size = 512

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        ScriptedModel.__init__(self)
        self.always = None
        self.headers = []
        self.paths = []
        self.messages_requests = []  # Checked against the SDK after the test, as its import would delay a reply.
        self.peers = set()
        self.strict = True
        self.closing = threading.Event()
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def close(self):
        self.closing.set()
        self.shutdown()
        self.server_close()

    def handle_error(self, request, client_address):
        pass

    def said(self, role, request=-1):
        """What one role's messages held, in a Chat Completions request."""
        return [sent.get("content") for sent in self.requests[request]["messages"] if sent["role"] == role]

    @property
    def offered(self):
        return {tool["function"]["name"]: tool["function"] for tool in self.requests[-1].get("tools", [])}


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass

    def do_POST(self):
        server = self.server
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        server.requests.append(body)
        server.headers.append(self.headers)
        server.paths.append(self.path)
        path = self.path.partition("?")[0]
        server.peers.add(self.client_address)
        if server.strict and path.endswith("/messages"):
            server.messages_requests.append(body)
        check, build = PROTOCOLS.get(path.rpartition("/")[2], PROTOCOLS["completions"])
        try:
            if server.strict:
                check(body)
            reply = server.next("a request") if server.queue or not server.always else server.always
        except (AssertionError, Unscripted) as fault:
            server.faults.append(f"{fault}: {body}")
            reply = error(400, str(fault))
        if callable(reply):
            reply = reply(body)
        if not isinstance(reply, Response):
            reply = build(reply if isinstance(reply, list) else [reply], len(server.requests))
        with suppress(OSError):
            self.send(reply)

    def send(self, response):
        if response.parts[:1] != [DROP]:
            self.send_response(response.status)
            kind = "text/event-stream" if response.status == 200 else "application/json"
            for name, value in {"Content-Type": kind, "Transfer-Encoding": "chunked", **response.headers}.items():
                self.send_header(name, value)
            self.end_headers()
        for part in response.parts:
            if part is STALL:
                self.server.closing.wait(60)
            if part is STALL or part is DROP:
                self.close_connection = True
                return
            if isinstance(part, bytes):
                self.wfile.write(b"%x\r\n%b\r\n" % (len(part), part))
            elif isinstance(part, float):
                self.server.closing.wait(part)
            else:
                part.wait(30)
        self.wfile.write(b"0\r\n\r\n")
