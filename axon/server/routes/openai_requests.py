"""A request of the Chat Completions API, as a turn."""

from base64 import b64decode
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta, Struct
from msgspec.structs import replace

from axon.contracts.validator import Schema, StoredSchemaValidator
from axon.core.entries import AttachmentRef, UserMessage
from axon.core.errors import InputError, clip
from axon.core.json import as_text
from axon.core.settings import Params, Positive, Probability, StopSequences
from axon.engines.claude import MAX_DEFAULT_TOKENS
from axon.runs.spec import RunSpec
from axon.runtime.attachments import File, attach
from axon.runtime.open_project import current_project
from axon.runtime.start_turn import Options, prepare_turn
from axon.server.routes.openai_schemas import checked_schema
from axon.turn.loop import TurnLoop

# It stands for a last message that is the assistant's, which many models refuse.
CONTINUE = UserMessage("Go on with your last message from exactly where it ends. Do not repeat any of it.")


class ContentPart(Struct):
    """A text, an image or a file in a message."""

    type: str
    text: str = ""
    image_url: dict[str, Any] = {}
    file: dict[str, Any] = {}


class ChatMessage(Struct):
    """One message of the client's conversation."""

    role: Literal["system", "developer", "user", "assistant", "tool", "function"]
    content: str | list[ContentPart] | None = None

    @property
    def text(self) -> str:
        if isinstance(self.content, list):
            return "\n\n".join(part.text for part in self.content if part.text)
        return self.content or ""


class JsonSchema(Struct):
    """The `json_schema` of a `response_format`."""

    schema: dict[str, Any] = {}


class ResponseFormat(Struct):
    """What the answer must be."""

    type: Literal["text", "json_object", "json_schema"] = "text"
    json_schema: JsonSchema | None = None


class CompletionRequest(Struct):
    """The fields of a request that Axon uses or refuses. Any others are ignored, such as the client's own `tools`."""

    model: str
    messages: list[ChatMessage]
    stream: bool | None = None
    stream_options: dict[str, Any] | None = None
    temperature: Annotated[float, Meta(ge=0)] | None = None
    top_p: Probability | None = None
    stop: str | list[str] | None = None
    max_tokens: Positive | None = None
    max_completion_tokens: Positive | None = None
    n: int | None = None
    tool_choice: str | dict[str, Any] | None = None
    function_call: str | dict[str, Any] | None = None  # The older name of `tool_choice`.
    response_format: ResponseFormat | None = None


async def turn_spec(body: CompletionRequest, *, is_operator: bool) -> RunSpec:
    """The turn that answers a request. Only the operator's system messages join the agent's system prompt."""
    _check_supported(body)
    *earlier, last = _conversation(body.messages)
    if isinstance(last, str):
        earlier.append(last)
        last = CONTINUE
    options = Options(agent=body.model, attachments=last.attachments, from_user=last.from_user)
    turn = prepare_turn(current_project(), last.content, None, options)
    turn.earlier = earlier
    system = "\n\n".join(message.text for message in body.messages if message.role in ("system", "developer"))
    if is_operator:
        turn.more_instructions = system
    elif system.strip():
        turn.earlier = [UserMessage(system, from_user=True), *earlier]
    turn.params = _merge_params(turn.params, body, is_operator=is_operator)

    schema = _requested_schema(body.response_format)
    if schema is not None:
        schema = checked_schema(await _screen_schema(turn, schema), is_trusted=is_operator)
        turn.output = StoredSchemaValidator(schema)
        turn.message = replace(turn.message, schema=schema)
    return turn.spec()


def _check_supported(body: CompletionRequest) -> None:
    if (body.n or 1) != 1:
        raise InputError(f"n is {body.n}, but an agent gives one reply. Leave n out.")
    if _requires_call(body.tool_choice) or _requires_call(body.function_call):
        raise InputError(
            "tool_choice requires a call of one of the client's tools, but an agent calls only its own. "
            'Leave it out, or send "auto".'
        )
    if body.messages and body.messages[-1].role in ("tool", "function"):
        raise InputError("The last message is a tool's result, but an agent calls only its own tools. Leave it out.")


def _requires_call(choice: str | dict[str, Any] | None) -> bool:
    if isinstance(choice, dict):
        allowed = choice.get("allowed_tools")
        return not (isinstance(allowed, dict) and allowed.get("mode") == "auto")
    return choice not in (None, "auto", "none")


# The messages


def _conversation(messages: list[ChatMessage]) -> list[UserMessage | str]:
    """What the user said and, as strings, what the assistant said.

    Front ends also send empty replies, and the calls and results of a chat that began with another model.
    """
    conversation: list[UserMessage | str] = []
    for message in messages:
        if message.role == "user":
            conversation.append(_user_message(message))
        elif message.role == "assistant" and message.text.strip():
            conversation.append(message.text)
    if not conversation:
        raise InputError("There is no message from the user.")
    return conversation


def _user_message(message: ChatMessage) -> UserMessage:
    parts = message.content if isinstance(message.content, list) else []
    attachments = tuple(_attachment(part) for part in parts if part.type != "text")
    return UserMessage(message.text, attachments, from_user=True, files_from_user=True)


def _attachment(part: ContentPart) -> AttachmentRef:
    if part.type not in ("image_url", "file"):
        raise InputError(f"A message has a part of type {clip(part.type, 40)!r}. Send text, image_url or file.")
    url = str(part.image_url.get("url") or part.file.get("file_data"))
    if not url.startswith("data:"):
        raise InputError("Images and files must be given as data: URLs. Axon fetches nothing for a caller.")
    try:
        data = b64decode(url.partition(",")[2])
    except ValueError:
        raise InputError("An image or file is not valid Base64.") from None
    return attach(File(str(part.file.get("filename") or ""), data))


# The options


def _merge_params(params: Params, body: CompletionRequest, *, is_operator: bool) -> Params:
    """The agent's parameters with the client's. A client may lower the agent's token cap, and not raise it."""
    if client_cap := body.max_completion_tokens or body.max_tokens:
        own_cap = params.max_tokens or (client_cap if is_operator else MAX_DEFAULT_TOKENS)
        params = replace(params, max_tokens=min(own_cap, client_cap))
    if body.temperature is not None:
        params = replace(params, temperature=body.temperature)
    if body.top_p is not None:
        params = replace(params, top_p=body.top_p)
    if body.stop:
        given = [body.stop] if isinstance(body.stop, str) else filter(None, body.stop)
        try:
            params = replace(params, stop=msgspec.convert([*params.stop, *given], StopSequences))
        except msgspec.ValidationError as error:
            raise InputError(f"stop has too many sequences, or one that is too long: {error}.") from None
    return params


def _requested_schema(response_format: ResponseFormat | None) -> Schema | None:
    if response_format is None or response_format.type == "text":
        return None
    if response_format.type == "json_object":
        return {"type": "object"}
    if response_format.json_schema is None:
        raise InputError('response_format has the type "json_schema", and no json_schema. Add one, with its schema.')
    return response_format.json_schema.schema or {"type": "object"}


async def _screen_schema(turn: TurnLoop, schema: Schema) -> object:
    """What `on_input` makes of a schema. It is a client's text like any other, and the model reads it."""
    defined = turn.services.load_hooks()
    if "on_input" not in defined:
        return schema
    from axon.turn.hooks.turn_hooks import TurnHooks

    text = await TurnHooks(defined, turn.agent.name, run=None).input_text(as_text(schema))
    try:
        return msgspec.json.decode(text)
    except msgspec.DecodeError:
        raise InputError("The schema in response_format is no longer JSON once it has passed on_input.") from None
