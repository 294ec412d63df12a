"""The workloads on the OpenAI Agents SDK."""

import asyncio

from agents import Agent, Runner, function_tool, set_default_openai_api, set_tracing_disabled
from workload import MODEL, PROTOCOL, SYSTEM, add, timed

set_tracing_disabled(True)
set_default_openai_api("responses" if PROTOCOL == "responses" else "chat_completions")
agent = Agent(name="bench", instructions=SYSTEM, model=MODEL, tools=[function_tool(add)])


async def turn(message):
    results = deltas = 0
    async for event in Runner.run_streamed(agent, message, max_turns=9999).stream_events():
        deltas += event.type == "raw_response_event" and event.data.type == "response.output_text.delta"
        results += event.type == "run_item_stream_event" and event.name == "tool_output"
    return results, deltas


asyncio.run(timed(turn))
