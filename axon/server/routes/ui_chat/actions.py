"""What an AI SDK client can do to a chat: send, edit, regenerate, decide, rejoin, load and stop."""

from msgspec.structs import replace
from starlette.requests import Request
from starlette.responses import Response

from axon.core.entries import AttachmentRef
from axon.core.errors import Conflict, InputError, clip
from axon.core.ids import is_within
from axon.runtime.api.approvals import approvals
from axon.runtime.attachments import File
from axon.runtime.open_project import current_project
from axon.runtime.start_turn import Options, prepare_turn
from axon.runtime.steering.acceptance import until_accepted
from axon.server.control.attachments import find_by_url
from axon.server.http.caller import Caller, caller_of
from axon.server.http.helpers import read_body
from axon.server.http.responses import json_response
from axon.server.routes.ui_chat import messages
from axon.server.routes.ui_chat.request import ChatRequest, Part, UIMessage
from axon.server.routes.ui_chat.stored import SentMessage, StoredChat
from axon.server.routes.ui_chat.stream import UIMessageStream
from axon.store.waiting import approvals as stored_approvals
from axon.store.waiting.due import resolve_due
from axon.turn.loop import TurnLoop

_NO_STORE = {"Cache-Control": "no-store"}


async def post(request: Request, options: Options) -> Response:
    body = await read_body(request, ChatRequest)
    message = body.subject()
    chat = StoredChat(caller_of(request), body.id)
    # A request and its repeat may come at once, to any process. The second must find what the first has stored.
    release = await chat.log.locks.acquire(f"post to {chat.id}")
    try:
        if message.role == "assistant":
            return await _decide(chat, message)
        return await _send(chat, body, message, Options(on_busy=body.on_busy) | options)
    finally:
        release()


async def rejoin(request: Request) -> Response:
    chat = _chat_in_path(request)
    sent = chat.being_answered()
    return UIMessageStream.of_stored(chat.caller, sent) if sent else Response(status_code=204, headers=_NO_STORE)


async def load(request: Request) -> Response:
    loaded = await messages.load(_chat_in_path(request), request.scope.get("root_path", ""))
    return json_response(loaded, headers=_NO_STORE)


async def stop(request: Request) -> Response:
    return json_response({"cancelled": await _chat_in_path(request).stop()})


def _chat_in_path(request: Request) -> StoredChat:
    return StoredChat(caller_of(request), request.path_params["chat_id"])


async def _send(chat: StoredChat, body: ChatRequest, message: UIMessage, options: Options) -> Response:
    """Sends a new message, or one that takes the place of a stored one. A repeat gets the reply that it already has."""
    stored = chat.find(message.id)
    if stored and body.trigger == "regenerate-message":
        if body.message_id is None and not chat.ends_with(stored):  # The client takes it for the last.
            raise Conflict("The chat has later messages than this page shows. Load the chat again.")
        turn = _prepare(stored.message.content, list(stored.message.attachments), message.id, options)
    else:
        files = [_file(chat.caller, part) for part in message.parts if part.type == "file"]
        turn = _prepare(message.text, files, message.id, options)
        is_edit = body.message_id == message.id
        if stored and (not is_edit or _is_repeated_edit(chat, stored, turn)):
            return UIMessageStream.of_stored(chat.caller, stored)

    if stored:  # Only now, so that a message which is refused as it stands leaves the chat as it was.
        await chat.go_back_before(stored)
    turn.options["thread"] = chat.destination
    run = current_project().start(turn.spec())
    await until_accepted(run)
    return UIMessageStream.of_new_run(chat.caller, message.id, run.id)


def _prepare(text: str, files: list[File | AttachmentRef], message_id: str, options: Options) -> TurnLoop:
    turn = prepare_turn(current_project(), text, None, options | Options(attachments=files, from_user=True))
    turn.message = replace(turn.message, client_id=message_id)
    return turn


def _file(caller: Caller, part: Part) -> File | AttachmentRef:
    """A file that the client has sent, or one that it was given the URL of when it loaded a chat."""
    if part.url.startswith("data:"):
        return part.inline_file()
    if stored := find_by_url(caller, part.url):
        return stored
    raise InputError(f"The file at {clip(part.url, 80)!r} must be sent as a data: URL. Axon fetches nothing.")


def _is_repeated_edit(chat: StoredChat, stored: SentMessage, turn: TurnLoop) -> bool:
    """Whether the chat already ends with the message as edited."""
    old, new = stored.message, turn.message
    has_same_files = [file.digest for file in old.attachments] == [file.digest for file in new.attachments]
    return old.content == new.content and has_same_files and chat.ends_with(stored)


async def _decide(chat: StoredChat, message: UIMessage) -> Response:
    """Records the answers in an assistant's message. One that comes too late is skipped: the stream has the outcome."""
    if not message.answers:
        raise InputError("The last message is the assistant's, and answers no approval. Send a user's message.")
    resolve_due(chat.log)
    asked = {answer.id: stored_approvals.get(chat.log, answer.id, chat.caller.principal) for answer in message.answers}
    sent = chat.find_answered_by(message.id)
    if sent is None or not all(is_within(approval.run_id, sent.entry.run_id) for approval in asked.values()):
        raise Conflict("That approval is not part of this reply as the chat has it now. Load the chat again.")

    pending = [answer for answer in message.answers if asked[answer.id].status == "pending"]
    if pending:
        await approvals.decide(
            approve={answer.id: answer.reason for answer in pending if answer.approved},
            reject={answer.id: answer.reason for answer in pending if not answer.approved},
        )
    return UIMessageStream.of_stored(chat.caller, sent, copy=message)
