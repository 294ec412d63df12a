"""The workloads on pydantic-ai."""

import asyncio

from pydantic_ai import (
    Agent,
    FunctionToolResultEvent,
    PartDeltaEvent,
    PartStartEvent,
    TextPart,
    TextPartDelta,
    UsageLimits,
)
from workload import MODEL, PROTOCOL, SYSTEM, add, timed

if PROTOCOL == "messages":
    from pydantic_ai.models.anthropic import AnthropicModel as Model
elif PROTOCOL == "responses":
    from pydantic_ai.models.openai import OpenAIResponsesModel as Model
else:
    from pydantic_ai.models.openai import OpenAIChatModel as Model

agent = Agent(Model(MODEL), instructions=SYSTEM, tools=[add])


async def turn(message):
    results = deltas = 0

    async def count(_, events):
        nonlocal results, deltas
        async for event in events:
            results += isinstance(event, FunctionToolResultEvent)
            if isinstance(event, PartDeltaEvent) and isinstance(event.delta, TextPartDelta):
                deltas += bool(event.delta.content_delta)
            elif isinstance(event, PartStartEvent) and isinstance(event.part, TextPart):
                deltas += bool(event.part.content)

    await agent.run(message, event_stream_handler=count, usage_limits=UsageLimits(request_limit=None))
    return results, deltas


asyncio.run(timed(turn))
