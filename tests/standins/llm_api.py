"""A stand-in for the APIs of OpenAI, Anthropic, Gemini, Azure and Bedrock: one fixed answer, and no model.

`python -m tests.standins.llm_api PORT KEY [CERTIFICATE]` serves it on loopback.
"""

import asyncio
import json
import re
import ssl
import struct
import sys
import zlib
from base64 import b64encode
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
AWS_USAGE = {"inputTokens": 1, "cacheReadInputTokens": INPUT_TOKENS - 1, "outputTokens": OUTPUT_TOKENS}
AWS_STREAM = {"Content-Type": "application/vnd.amazon.eventstream"}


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


def gemini_piece(text, written):
    candidate = {"content": {"role": "model", "parts": [{"text": text}]}}
    usage = {"promptTokenCount": INPUT_TOKENS, "candidatesTokenCount": written, "thoughtsTokenCount": 3}
    return {"candidates": [candidate], "usageMetadata": usage | {"totalTokenCount": sum(usage.values())}}


def gemini(_):
    return gemini_piece(ANSWER, len(WORDS))


def gemini_stream(_):
    return [event(gemini_piece(word, written)) for written, word in enumerate(WORDS, 1)]


def aws_frame(name, payload):
    fields = {
        b":event-type": name.encode(),
        b":message-type": b"event",
        b":content-type": b"application/json",
    }
    headers = b"".join(b"%c%b\7%b%b" % (len(k), k, struct.pack(">H", len(v)), v) for k, v in fields.items())
    body = headers + json.dumps(payload).encode()
    frame = struct.pack(">II", len(body) + 16, len(headers))
    frame += struct.pack(">I", zlib.crc32(frame)) + body
    return frame + struct.pack(">I", zlib.crc32(frame))


def converse(_):
    return {"output": {"message": {"role": "assistant", "content": [{"text": ANSWER}]}}, "usage": AWS_USAGE}


def converse_stream(_):
    deltas = ({"contentBlockIndex": 0, "delta": {"text": word}} for word in WORDS)
    return [
        *(aws_frame("contentBlockDelta", delta) for delta in deltas),
        aws_frame("metadata", {"usage": AWS_USAGE}),
    ]


def invoke(_):
    counts = {
        "X-Amzn-Bedrock-Input-Token-Count": INPUT_TOKENS,
        "X-Amzn-Bedrock-Output-Token-Count": OUTPUT_TOKENS,
    }
    return web.json_response({"generation": ANSWER}, headers={k: str(v) for k, v in counts.items()})


def invoke_stream(_):
    counts = {"inputTokenCount": INPUT_TOKENS, "outputTokenCount": OUTPUT_TOKENS}
    pieces = [{"generation": word} for word in WORDS]
    pieces[-1]["amazon-bedrock-invocationMetrics"] = counts
    return [aws_frame("chunk", {"bytes": b64encode(json.dumps(each).encode()).decode()}) for each in pieces]


def gemini_upload(request):
    if request.headers["X-Goog-Upload-Command"] == "start":
        url = f"{request.url.with_query(None)}?upload_id=u1&upload_protocol=resumable"
        return web.Response(headers={"X-Goog-Upload-URL": url})
    file = {"name": "files/f1", "uri": "https://generativelanguage.googleapis.com/v1beta/files/f1"}
    return web.json_response({"file": file}, headers={"X-Goog-Upload-Status": "final"})


MODEL_IN_PATH = re.compile(r"(?<=/models/)[^:]+(?=:)|(?<=/model/).+(?=/)|(?<=/deployments/)[^/]+")
ANSWERS = {
    "/v1/models/*:generateContent": gemini,
    "/v1/models/*:streamGenerateContent": gemini_stream,
    "/v1/models/*:countTokens": lambda _: {"totalTokens": INPUT_TOKENS},
    "/v1/models/*:batchEmbedContents": lambda _: {"embeddings": [{"values": [0.5]}]},
    "/openai/deployments/*/chat/completions": chat,
    "/openai/responses": responses,
    "/model/*/converse": converse,
    "/model/*/converse-stream": converse_stream,
    "/model/*/invoke": invoke,
    "/model/*/invoke-with-response-stream": invoke_stream,
    "/v1/chat/completions": chat,
    "/v1/responses": responses,
    "/v1/messages": messages,
    "/v1/embeddings": embeddings,
    "/v1/models": lambda _: {"object": "list", "data": [{"id": "small"}], "has_more": False},
    "/v1/files": lambda _: {"object": "list", "data": []},
}


def key_header(path):
    if path.startswith("/openai/"):
        return "api-key"
    return "x-goog-api-key" if re.match(r"/upload/|/v1/models/.*:", path) else "Authorization"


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
        offered = request.headers.get(key_header(request.path), "")
        offered = offered or request.headers.get("x-api-key", "")
        if offered.removeprefix("Bearer ") != self.key:
            return web.json_response({"error": {"message": f"Incorrect API key: {offered}"}}, status=401)
        if request.path.startswith("/upload/"):
            return gemini_upload(request)
        path = request.path if request.path in ANSWERS else MODEL_IN_PATH.sub("*", request.path)
        if path not in ANSWERS:
            raise web.HTTPNotFound
        answer = ANSWERS[path](json.loads(body or "{}"))
        if isinstance(answer, web.Response):
            return answer
        if isinstance(answer, dict):
            return web.json_response(answer)
        response = await open_stream(request, **AWS_STREAM if path.startswith("/model/") else {})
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
