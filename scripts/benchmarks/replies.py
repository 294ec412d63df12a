"""The stand-in provider's replies in each protocol, with the fields that the vendors send."""

import json
from typing import ClassVar


def event(kind, **fields):
    return f"event: {kind}\ndata: {json.dumps({'type': kind, **fields}, separators=(',', ':'))}\n\n".encode()


class Chat:
    """OpenAI's Chat Completions."""

    path = "/v1/chat/completions"
    result_mark = b'"tool_call_id"'  # A request holds this once for each tool result.
    usage: ClassVar = {"prompt_tokens": 50, "completion_tokens": 10, "total_tokens": 60}

    def opening(self):
        return b""

    def text(self, piece):
        return self._chunk({"content": piece})

    def closing(self, text):
        return self._end("stop")

    def call(self, number, name, arguments):
        function = {"name": name, "arguments": arguments}
        call = {"index": 0, "id": f"call_x{number}", "type": "function", "function": function}
        return self._chunk({"role": "assistant", "tool_calls": [call]}) + self._end("tool_calls")

    def whole(self, made, calls, chunks):
        """The reply to a request that does not stream: the next call, or else the words."""
        message = {"role": "assistant", "content": "".join(f"w{number} " for number in range(chunks))}
        if made < calls:
            function = {"name": "add", "arguments": json.dumps({"a": made, "b": 1})}
            message |= {
                "content": None,
                "tool_calls": [{"id": f"call_x{made}", "type": "function", "function": function}],
            }
        choices = [{"index": 0, "message": message, "finish_reason": "tool_calls" if made < calls else "stop"}]
        heading = {"id": "chatcmpl-1", "object": "chat.completion", "created": 1, "model": "m"}
        return heading | {"choices": choices, "usage": self.usage}

    def _end(self, reason):
        return self._chunk({}, reason) + self._chunk(usage=self.usage) + b"data: [DONE]\n\n"

    def _chunk(self, delta=None, finish=None, **fields):
        choices = [] if delta is None else [{"index": 0, "delta": delta, "finish_reason": finish}]
        chunk = {"id": "chatcmpl-1", "object": "chat.completion.chunk", "created": 1, "model": "m", "choices": choices}
        return f"data: {json.dumps(chunk | fields, separators=(',', ':'))}\n\n".encode()


class Responses:
    """OpenAI's Responses."""

    path = "/v1/responses"
    result_mark = b'"function_call_output"'

    def opening(self):
        return self._start(self._message([])) + self._in_part("content_part.added", part=self._part(""))

    def text(self, piece):
        return self._in_part("output_text.delta", delta=piece, logprobs=[])

    def closing(self, text):
        done = self._in_part("output_text.done", text=text, logprobs=[])
        done += self._in_part("content_part.done", part=self._part(text))
        return done + self._end(self._message([self._part(text)]))

    def call(self, number, name, arguments):
        item = {"type": "function_call", "id": f"fc_{number}", "call_id": f"call_x{number}", "name": name}
        place = {"item_id": item["id"], "output_index": 0}
        return (
            self._start(item | {"arguments": ""})
            + self._event("function_call_arguments.delta", **place, delta=arguments)
            + self._event("function_call_arguments.done", **place, name=name, arguments=arguments)
            + self._end(item | {"arguments": arguments})
        )

    def _start(self, item):
        created = self._event("created", response=self._response("in_progress", [], None))
        return created + self._event("output_item.added", output_index=0, item=item | {"status": "in_progress"})

    def _end(self, item):
        item |= {"status": "completed"}
        usage = {"input_tokens": 50, "output_tokens": 10, "total_tokens": 60}
        usage["input_tokens_details"] = {"cached_tokens": 0, "cache_write_tokens": 0}
        usage["output_tokens_details"] = {"reasoning_tokens": 0}
        done = self._event("output_item.done", output_index=0, item=item)
        return done + self._event("completed", response=self._response("completed", [item], usage))

    def _response(self, status, output, usage):
        envelope = {"id": "resp_1", "object": "response", "created_at": 1, "model": "m"}
        settings = {"parallel_tool_calls": True, "tool_choice": "auto", "tools": []}
        return envelope | settings | {"status": status, "output": output, "usage": usage}

    def _message(self, content):
        return {"type": "message", "id": "msg_1", "role": "assistant", "content": content}

    def _part(self, text):
        return {"type": "output_text", "text": text, "annotations": []}

    def _in_part(self, kind, **fields):
        return self._event(kind, item_id="msg_1", output_index=0, content_index=0, **fields)

    def _event(self, kind, **fields):
        return event(f"response.{kind}", sequence_number=0, **fields)


class Messages:
    """Anthropic's Messages."""

    path = "/v1/messages"
    result_mark = b'"tool_use_id"'

    def opening(self):
        return self._start({"type": "text", "text": ""})

    def text(self, piece):
        return event("content_block_delta", index=0, delta={"type": "text_delta", "text": piece})

    def closing(self, text):
        return self._end("end_turn")

    def call(self, number, name, arguments):
        return (
            self._start({"type": "tool_use", "id": f"toolu_x{number}", "name": name, "input": {}})
            + event("content_block_delta", index=0, delta={"type": "input_json_delta", "partial_json": arguments})
            + self._end("tool_use")
        )

    def _start(self, block):
        message = {"id": "msg_1", "type": "message", "role": "assistant", "model": "m", "content": []}
        message |= {"stop_reason": None, "stop_sequence": None, "usage": {"input_tokens": 50, "output_tokens": 1}}
        return event("message_start", message=message) + event("content_block_start", index=0, content_block=block)

    def _end(self, reason):
        return (
            event("content_block_stop", index=0)
            + event("message_delta", delta={"stop_reason": reason, "stop_sequence": None}, usage={"output_tokens": 10})
            + event("message_stop")
        )
