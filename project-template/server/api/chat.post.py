from dataclasses import dataclass


@dataclass
class Chat:
    message: str
    thread: str | None = None


@define_event_handler
async def handler(event):
    """Send a message, and stream the reply. Name a thread to go on with it."""
    if "messages" in await read_body(event):  # It is from useChat, of Vercel's AI SDK.
        return await send_chat(event)
    body = await read_body(event, Chat)
    return send_stream(event, axon.stream(body.message, thread=body.thread))
