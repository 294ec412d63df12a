"""A stand-in provider on loopback, for three protocols. The message "calls=N chunks=M" says what it should do.

With "pace=MS tag=WORD" after it, the chunks come that far apart, and each holds the tag.
"""

import asyncio
import json
import re
import socket
from functools import cache, partial

from aiohttp import web
from replies import Chat, Messages, Responses


@cache
def words(protocol, count):
    pieces = [f"w{number} " for number in range(count)]
    return protocol.opening() + b"".join(map(protocol.text, pieces)) + protocol.closing("".join(pieces))


async def drip(protocol, request, chunks, seconds, tag):
    pieces = [f"{tag}.{number} " for number in range(chunks)]
    response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
    await response.prepare(request)
    await response.write(protocol.opening())
    for piece in pieces:
        await response.write(protocol.text(piece))
        await asyncio.sleep(seconds)
    await response.write_eof(protocol.closing("".join(pieces)))
    return response


async def complete(protocol, request):
    body = await request.read()
    calls, chunks = map(int, re.search(rb"calls=(\d+) chunks=(\d+)", body).groups())
    if paced := re.search(rb"pace=(\d+) tag=(\w+)", body):
        return await drip(protocol, request, chunks, int(paced[1]) / 1000, paced[2].decode())
    made = body.count(protocol.result_mark)
    in_code = b'"run_code"' in body
    request.app["sizes"].append(len(body))
    if isinstance(protocol, Chat) and re.search(rb'"stream": ?false', body):
        return web.json_response(protocol.whole(made, calls, chunks))
    if made >= (1 if in_code else calls):
        reply = words(protocol, chunks)
    elif in_code:
        code = f"total = 0\nfor _ in range({calls}):\n    total = await add(total, 1)\ntotal"
        reply = protocol.call(made, "run_code", json.dumps({"code": code}))
    else:
        reply = protocol.call(made, "add", json.dumps({"a": made, "b": 1}))
    return web.Response(body=reply, content_type="text/event-stream")


async def sizes(request):
    """The size of each request since the last time that this was asked."""
    answer = web.json_response(request.app["sizes"])
    request.app["sizes"].clear()
    return answer


if __name__ == "__main__":
    app = web.Application(client_max_size=1 << 28)
    for protocol in (Chat(), Responses(), Messages()):
        app.router.add_post(protocol.path, partial(complete, protocol))
    app.router.add_get("/v1/sizes", sizes)
    app["sizes"] = []
    listener = socket.create_server(("127.0.0.1", 0), backlog=4096)
    print(listener.getsockname()[1], flush=True)
    web.run_app(app, sock=listener, print=None, access_log=None, backlog=4096)
