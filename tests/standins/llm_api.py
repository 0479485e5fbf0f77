"""A stand-in for the OpenAI and Anthropic APIs: their wire formats, with one fixed answer and no model.

`python -m tests.standins.llm_api PORT KEY [CERTIFICATE]` serves it on loopback.
"""

import asyncio
import json
import ssl
import sys
from typing import NamedTuple

import uvloop
from aiohttp import web

WORDS = ("Hello", " from", " the", " stand-in")
ANSWER = "".join(WORDS)
INPUT_TOKENS, OUTPUT_TOKENS = 11, 7
CHAT_USAGE = {
    "prompt_tokens": INPUT_TOKENS,
    "completion_tokens": OUTPUT_TOKENS,
    "total_tokens": INPUT_TOKENS + OUTPUT_TOKENS,
}
USAGE = {"input_tokens": INPUT_TOKENS, "output_tokens": OUTPUT_TOKENS}


class Received(NamedTuple):
    method: str
    target: str
    headers: object
    body: bytes


def event(data, name=None):
    return (f"event: {name}\n" if name else "").encode() + b"data: %b\n\n" % json.dumps(data).encode()


def named_event(name, **members):
    return event({"type": name, **members}, name)


def chat_chunk(text, model="small", finish_reason=None, **members):
    choice = {"index": 0, "delta": {"content": text}, "finish_reason": finish_reason}
    chunk = {"id": "c1", "object": "chat.completion.chunk", "created": 1, "model": model, "choices": [choice]}
    return event(chunk | members)


def chat(asked):
    model = asked["model"]
    if not asked.get("stream"):
        choice = {"index": 0, "message": {"role": "assistant", "content": ANSWER}, "finish_reason": "stop"}
        head = {"id": "c1", "object": "chat.completion", "created": 1, "model": model}
        return head | {"choices": [choice], "usage": CHAT_USAGE}
    counted = (asked.get("stream_options") or {}).get("include_usage")
    return [
        *(chat_chunk(word, model) for word in WORDS),
        chat_chunk("", model, "stop"),
        *([chat_chunk("", model, choices=[], usage=CHAT_USAGE)] if counted else []),
        b"data: [DONE]\n\n",
    ]


def responses(asked):
    text = {"type": "output_text", "text": ANSWER, "annotations": []}
    output = {"type": "message", "id": "m1", "role": "assistant", "status": "completed", "content": [text]}
    response = {"id": "r1", "object": "response", "model": asked["model"], "output": [output], "usage": USAGE}
    if not asked.get("stream"):
        return response
    return [
        named_event("response.created", response=response | {"output": [], "usage": None}),
        *(named_event("response.output_text.delta", delta=word) for word in WORDS),
        named_event("response.completed", response=response),
    ]


def messages(asked):
    message = {"id": "m1", "type": "message", "role": "assistant", "model": asked["model"]}
    if not asked.get("stream"):
        return message | {"content": [{"type": "text", "text": ANSWER}], "usage": USAGE}
    deltas = ({"type": "text_delta", "text": word} for word in WORDS)
    return [
        named_event(
            "message_start", message=message | {"content": [], "usage": USAGE | {"output_tokens": 1}}
        ),
        named_event("content_block_start", index=0, content_block={"type": "text", "text": ""}),
        *(named_event("content_block_delta", index=0, delta=delta) for delta in deltas),
        named_event("content_block_stop", index=0),
        named_event(
            "message_delta", delta={"stop_reason": "end_turn"}, usage={"output_tokens": OUTPUT_TOKENS}
        ),
        named_event("message_stop"),
    ]


def embeddings(asked):
    usage = {"prompt_tokens": INPUT_TOKENS, "total_tokens": INPUT_TOKENS}
    return {"model": asked["model"], "data": [{"index": 0, "embedding": [0.5]}], "usage": usage}


ANSWERS = {
    "/v1/chat/completions": chat,
    "/v1/responses": responses,
    "/v1/messages": messages,
    "/v1/embeddings": embeddings,
    "/v1/models": lambda _: {"object": "list", "data": [{"id": "small"}], "has_more": False},
    "/v1/files": lambda _: {"object": "list", "data": []},
}


async def open_stream(request, **headers):
    response = web.StreamResponse(headers={"Content-Type": "text/event-stream", **headers})
    await response.prepare(request)
    return response


class LlmApi:
    """A test can set `script` to a handler of its own. A stream pauses `X-Pause` seconds after one event."""

    def __init__(self, key, remember=True):
        self.key = key
        self.received = []
        self.script = None
        self._remember = remember

    async def start(self, port=0, certificate=None):
        tls = None
        if certificate:
            tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
            tls.load_cert_chain(certificate)
        application = web.Application(client_max_size=64 << 20)
        application.router.add_route("*", "/{path:.*}", self._handle)
        self._runner = web.AppRunner(
            application, access_log=None, handler_cancellation=True, shutdown_timeout=0.1
        )
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", port, ssl_context=tls, backlog=2048).start()
        self.port = self._runner.addresses[0][1]

    async def stop(self):
        await self._runner.cleanup()

    async def _handle(self, request):
        body = await request.read()
        if self._remember:
            self.received.append(Received(request.method, request.raw_path, request.headers, body))
        if self.script:
            return await self.script(request)
        offered = request.headers.get("x-api-key") or request.headers.get("Authorization", "")
        if offered.removeprefix("Bearer ") != self.key:
            return web.json_response({"error": {"message": f"Incorrect API key: {offered}"}}, status=401)
        if request.path not in ANSWERS:
            raise web.HTTPNotFound
        answer = ANSWERS[request.path](json.loads(body or "{}"))
        if isinstance(answer, dict):
            return web.json_response(answer)
        response = await open_stream(request)
        await response.write(answer[0])
        await asyncio.sleep(float(request.headers.get("X-Pause", 0)))
        for later in answer[1:]:
            await response.write(later)
        return response


async def serve(port, key, certificate=None):
    await LlmApi(key, remember=False).start(int(port), certificate)
    await asyncio.Event().wait()


if __name__ == "__main__":
    uvloop.run(serve(*sys.argv[1:]))
