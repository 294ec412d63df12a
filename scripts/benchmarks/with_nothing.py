"""The floor: the same requests from a bare loop on PycURL and msgspec, with no gate, no log and no events."""

import asyncio
import os

import pycurl
from msgspec.json import decode, encode
from workload import MODEL, SYSTEM, add, timed

OPTIONS = {
    pycurl.URL: f"{os.environ['OPENAI_BASE_URL']}/chat/completions",
    pycurl.CAINFO: os.environ["SSL_CERT_FILE"],
    pycurl.CAPATH: None,
    pycurl.HTTPHEADER: ["Content-Type: application/json"],
    pycurl.PIPEWAIT: True,
}


async def main():
    async def post(handle, body):
        pieces = []
        handle.setopt(pycurl.POSTFIELDS, body)
        handle.setopt(pycurl.WRITEFUNCTION, pieces.append)
        await multi.perform(handle)
        return b"".join(pieces)

    async def turn(message):
        handle = pycurl.Curl()
        for option, value in OPTIONS.items():
            handle.setopt(option, value)
        messages = [encode({"role": "system", "content": SYSTEM}), encode({"role": "user", "content": message})]
        while True:
            body = b'{"model":"%b","stream":true,"messages":[%b]}' % (MODEL.encode(), b",".join(messages))
            chunks = [decode(event[6:]) for event in (await post(handle, body)).split(b"\n\n")[:-3]]
            if "tool_calls" not in (delta := chunks[0]["choices"][0]["delta"]):
                return len(messages) // 2 - 1, len(chunks) - 1
            (call,) = delta["tool_calls"]
            result = await add(**decode(call["function"]["arguments"]))
            messages += encode(delta), encode({"role": "tool", "tool_call_id": call["id"], "content": str(result)})

    async with pycurl.AsyncCurlMulti() as multi:
        await timed(turn)


asyncio.run(main())
