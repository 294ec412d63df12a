"""The workloads on axio. With the word `serve`, it is a chat route behind the same Starlette and uvicorn as Axon's."""

import asyncio
import os
import sys

import aiohttp
from axio.agent import Agent
from axio.context import MemoryContextStore
from axio.events import TextDelta, ToolResult
from axio.tool import Tool
from workload import PROTOCOL, SYSTEM, add, timed


def new_transport(session):
    if PROTOCOL == "messages":
        from axio_transport_anthropic import AnthropicTransport

        return AnthropicTransport(session=session, base_url=f"{os.environ['ANTHROPIC_BASE_URL']}/v1")
    from axio_transport_openai import OpenAITransport

    return OpenAITransport(session=session, api=PROTOCOL)


async def main(work):
    async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0)) as session:
        transport = new_transport(session)
        await work(
            Agent(system=SYSTEM, transport=transport, tools=[Tool(name="add", handler=add)], max_iterations=9999)
        )


async def measure(agent):
    async def turn(message):
        results = deltas = 0
        async for event in agent.run_stream(message, MemoryContextStore()):
            deltas += isinstance(event, TextDelta)
            results += isinstance(event, ToolResult) and not event.is_error
        return results, deltas

    await timed(turn)


async def serve(agent):
    import json
    import socket

    import uvicorn
    from sse_starlette import EventSourceResponse
    from starlette.applications import Starlette
    from starlette.routing import Route

    async def events(message):
        async for event in agent.run_stream(message, MemoryContextStore()):
            if isinstance(event, TextDelta):
                yield json.dumps({"type": "message:delta", "payload": {"content": event.delta}})
        yield json.dumps({"type": "pathway:complete"})

    async def chat(request):
        return EventSourceResponse(events((await request.json())["message"]))

    listener = socket.create_server(("127.0.0.1", 0), backlog=2048)
    print(f"http://127.0.0.1:{listener.getsockname()[1]}", file=sys.stderr, flush=True)
    app = Starlette(routes=[Route("/api/chat", chat, methods=["POST"])])
    await uvicorn.Server(uvicorn.Config(app, log_level="error", access_log=False)).serve([listener])


if sys.argv[1] == "serve":
    import uvloop

    uvloop.run(main(serve))
else:
    asyncio.run(main(measure))
