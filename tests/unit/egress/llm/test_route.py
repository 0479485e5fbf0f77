"""LLM routes on the wire, through a real broker process."""

import asyncio
import gzip
import http.client
import json
import socket
import threading
import zlib
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager

import httpx
import pytest
from aiohttp import web

from tests.standins.llm_api import INPUT_TOKENS, OUTPUT_TOKENS, chat_chunk, open_stream
from tests.unit.egress.running import Broker

CHAT = "/llm/openai/chat/completions"


def replying(**response):
    async def script(_):
        return web.Response(**response)

    return script


def raw_status(task, method, target, headers=()):
    """http.client sends a target as it is given."""
    connection = http.client.HTTPConnection("127.0.0.1", task.broker.port, timeout=30)
    try:
        connection.request(method, target, headers=task.headers | dict(headers))
        return connection.getresponse().status
    finally:
        connection.close()


@pytest.mark.parametrize("place", ["x-api-key", "api-key", "x-goog-api-key"])
def test_the_token_is_taken_from_where_any_sdk_puts_it(place, task, api):
    assert task.chat(headers={"Authorization": "Bearer placeholder", place: task.token}).status_code == 200
    assert api.received[0].headers.getall("Authorization") == [f"Bearer {api.key}"]
    assert place not in api.received[0].headers


def test_a_route_needs_a_token_and_a_policy_that_names_it(new_task, api):
    task = new_task(llm=["anthropic"])
    assert task.chat(headers={"Authorization": "Bearer wrong"}).status_code == 401
    assert task.chat().status_code == 403
    assert task.chat("absent").status_code == 404
    assert not api.received
    assert [(r["decision"], r["reason"]) for r in task.audit(2)] == [
        ("deny", "route not allowed"),
        ("deny", "no such route"),
    ]
    assert task.http.get("/llm/anthropic/v1/models").status_code == 200


def test_a_route_without_a_preset_allows_inference_only(task):
    assert task.chat("bare/v1").status_code == 200
    assert task.http.post("/llm/bare/v1/messages", json={"model": "small"}).status_code == 200
    assert task.http.get("/llm/bare/v1/files").status_code == 403
    assert task.http.get("/llm/bare/v1/chat/completions").status_code == 403


def test_an_operator_can_widen_the_paths(task):
    assert task.http.get("/llm/wide/files").status_code == 200
    assert task.http.delete("/llm/wide/files").status_code == 403


def test_the_token_reaches_the_upstream_nowhere(task, api):
    body = {"model": task.token, "messages": [{"role": "user", "content": f"KEY={task.token}"}]}
    reply = task.http.post(f"{CHAT}?key={task.token}&v=1", json=body, headers={"X-Note": task.token})
    assert reply.status_code == 200
    assert api.received[0].target == "/v1/chat/completions?v=1"
    assert task.token not in repr(api.received) + str(task.audit())


def test_a_body_goes_as_it_was_sent(task, api):
    body = '{ "model":"small", "seed": 123456789012345678901234567890, "x": "报告 \\ud83d" }'.encode()
    assert task.http.post(CHAT, content=iter([body[:9], body[9:]])).status_code == 200
    assert api.received[0].body == body


@pytest.mark.parametrize(
    "path", ["models/../files", "models/%2e%2e", "models/..%2ffiles", "models/..;", "/models", "models/a\\b"]
)
def test_no_path_leaves_the_base(path, task, api):
    assert raw_status(task, "GET", f"/llm/openai/{path}") == 400
    assert not api.received


def test_headers_cannot_steer_the_request(task, api):
    steering = {"X-HTTP-Method-Override": "DELETE", "X-Original-URL": "/v1/files", "Range": "bytes=0-3"}
    assert raw_status(task, "GET", "/llm/openai/models", steering | {"Host": "other.example.com"}) == 200
    assert api.received[0].headers["Host"] == f"127.0.0.1:{api.port}"
    assert not [name for name in steering if name in api.received[0].headers]


def test_a_redirect_is_followed_by_neither_broker_nor_client(task, api):
    api.script = replying(status=307, headers={"Location": f"https://127.0.0.1:{api.port}/elsewhere"})
    reply = task.chat()
    assert (reply.status_code, reply.headers.get("location"), len(api.received)) == (307, None, 1)
    assert "redirects are not followed" in reply.json()["error"]["message"]


@pytest.mark.parametrize("route", ["untrusted", "misnamed"])
def test_the_key_goes_only_over_verified_tls(route, task, api):
    reply = task.chat(route)
    assert (reply.status_code, api.received) == (502, [])
    assert "certificate" in reply.json()["error"]["message"].lower()


def test_an_echoed_key_is_masked_in_headers_and_body(task, api):
    api.script = replying(status=401, text=f"bad key {api.key}.", headers={"X-Seen": f"Bearer {api.key}"})
    reply, stars = task.chat(), "*" * len(api.key)
    assert (reply.status_code, reply.text) == (401, f"bad key {stars}.")
    assert reply.headers["x-seen"] == f"Bearer {stars}"


@pytest.mark.parametrize("kind", ["text/plain", "text/event-stream"])
@pytest.mark.parametrize(
    ("coding", "encode"), [("identity", bytes), ("gzip", gzip.compress), ("deflate", zlib.compress)]
)
def test_an_echoed_key_is_masked_when_split_or_compressed(kind, coding, encode, task, api):
    async def dribble(request):
        stream = await open_stream(request, **{"Content-Type": kind, "Content-Encoding": coding})
        for byte in encode(f"data: {api.key}\n\nsk-".encode()):
            await stream.write(bytes([byte]))
            await asyncio.sleep(0.001)
        return stream

    api.script = dribble
    assert task.chat().text == f"data: {'*' * len(api.key)}\n\nsk-"


def test_a_reply_that_cannot_be_inspected_is_withheld(task, api):
    api.script = replying(text=api.key, headers={"Content-Encoding": "br"})
    reply = task.chat()
    assert reply.status_code == 502
    assert api.key not in reply.text


def test_a_truncated_compressed_reply_is_an_error(task, api):
    api.script = replying(body=gzip.compress(b"x" * 1000)[:-6], headers={"Content-Encoding": "gzip"})
    with pytest.raises(httpx.TransportError):
        task.chat()


def test_a_large_reply_is_whole_and_counted(task, api):
    body = json.dumps({"data": [0.123456] * 600_000, "usage": {"prompt_tokens": 5, "details": {"a": 1}}})
    api.script = replying(text=body)
    assert task.http.post("/llm/openai/embeddings", json={"model": "small"}).text == body
    assert task.audit()[0]["input_tokens"] == 5


def test_a_key_rotates_with_no_restart_and_the_old_one_stays_masked(task, api, key_file):
    assert task.chat().status_code == 200
    old, api.key = api.key, "sk-rotated-9876543210"
    assert task.chat().status_code == 401
    key_file.write_text(f"\ufeff{api.key}\r\n")
    assert task.chat().status_code == 200
    api.script = replying(text=f"{old} {api.key}")
    assert set(task.chat().text) == {"*", " "}


def test_a_lost_key_closes_the_route(task, api, key_file):
    key_file.unlink()
    reply = task.chat()
    assert (reply.status_code, api.received) == (503, [])
    assert "key_file cannot be read" in reply.text


def test_a_missing_key_file_stops_the_start(tmp_path):
    broker = Broker(tmp_path, llm={"a": {"preset": "openai", "key_file": tmp_path / "absent"}})
    with pytest.raises(AssertionError, match=r"llm\.a: key_file .*absent cannot be read"):
        broker.start()


@pytest.fixture
def endless(api):
    """The upstream sends one event and waits; the event is set when its connection closes."""
    closed = threading.Event()

    async def script(request):
        try:
            await (await open_stream(request)).write(chat_chunk("word " * 60))
            await asyncio.sleep(60)
        finally:
            closed.set()

    api.script = script
    return closed


def test_leaving_cancels_the_upstream_and_still_counts(new_task, endless):
    task = new_task(max_total_tokens=100)
    with task.stream() as reply:
        assert "word" in next(reply.iter_lines())
    assert endless.wait(20)
    [record] = task.audit()
    assert record["tokens_estimated"]
    assert record["output_tokens"] >= 100
    assert task.chat().status_code == 429


def test_leaving_before_the_reply_still_counts(task, api):
    arrived = threading.Event()

    async def thinking(_):
        arrived.set()
        await asyncio.sleep(60)

    api.script = thinking
    body = json.dumps({"model": "small", "input": "x" * 3000})
    head = (
        f"POST {CHAT} HTTP/1.1\r\nHost: b\r\nx-api-key: {task.token}\r\nContent-Length: {len(body)}\r\n\r\n"
    )
    with socket.create_connection(("127.0.0.1", task.broker.port)) as client:
        client.sendall((head + body).encode())
        assert arrived.wait(20)
    assert task.audit()[0]["input_tokens"] >= 1000


@pytest.mark.parametrize("narrower", [None, {"llm": []}, {"llm": ["openai"], "llm_models": ["large"]}])
def test_a_stream_ends_with_its_permission(narrower, task, endless):
    with task.stream() as reply:
        pieces = reply.iter_bytes()
        next(pieces)
        task.broker.allow(task.id, **narrower) if narrower else task.broker.revoke(task.id)
        with pytest.raises((httpx.RemoteProtocolError, httpx.ReadError)):
            list(pieces)
    assert endless.wait(20)


@pytest.mark.parametrize(
    "options", [{}, {"stream_options": None}, {"stream_options": {"include_usage": False}}]
)
def test_streams_count_against_the_cap_whatever_their_options(options, new_task):
    task = new_task(max_total_tokens=2 * (INPUT_TOKENS + OUTPUT_TOKENS))
    replies = [task.chat(stream=True, **options) for _ in range(3)]
    assert [reply.status_code for reply in replies] == [200, 200, 429]
    assert "usage" not in replies[0].text
    assert "36 used" in replies[2].text
    assert replies[2].headers["x-should-retry"] == "false"


def test_requests_sent_at_once_do_not_all_pass_the_cap(new_task):
    task = new_task(max_total_tokens=2 * (INPUT_TOKENS + OUTPUT_TOKENS))
    with ThreadPoolExecutor(8) as pool:
        replies = pool.map(lambda _: task.chat(stream=True, headers={"X-Pause": "0.2"}), range(8))
    assert sorted(reply.status_code for reply in replies) == [200] * 2 + [429] * 6


def test_background_responses_are_refused_only_under_a_cap(new_task):
    body = {"model": "small", "background": True}
    assert new_task().http.post("/llm/openai/responses", json=body).status_code == 200
    assert new_task(max_total_tokens=99).http.post("/llm/openai/responses", json=body).status_code == 403


def test_the_rate_cap_is_per_task(new_task):
    task = new_task(requests_per_minute=2)
    replies = [task.chat() for _ in range(3)]
    assert [reply.status_code for reply in replies] == [200, 200, 429]
    assert 1 <= int(replies[2].headers["retry-after"]) <= 60
    assert new_task(requests_per_minute=2).chat().status_code == 200


@pytest.mark.parametrize(
    "body",
    [
        b'{"model": "large"}',
        b'{"model": "large", "model": "small"}',
        b'{"model": "small", "mod\\u0065l": "large"}',
        b'{"model": "small", "MODEL": "large"}',
        b'{"model": "small"} {"model": "large"}',
        b'{"model": ["small"]}',
        b'{"model": "small", "models": ["large"]}',
        b'{"model": "small", "fallbacks": [{"model": "large"}]}',
        b'{"model": "small", "tools": [{"type": "advisor_20260301", "model": "large"}]}',
        b"{}",
        b"",
        b"model=large",
        '{"model": "large"}'.encode("utf-16"),
        pytest.param(b"[" * 100_000, id="deep"),
    ],
)
def test_only_a_listed_model_is_reached(body, new_task, api):
    task = new_task(llm_models=["small"])
    assert task.http.post(CHAT, content=body).status_code in (400, 403)
    assert not api.received
    assert task.chat().status_code == 200


def test_a_model_cannot_hide_outside_the_json(new_task, api):
    task = new_task(llm_models=["small"])
    assert task.http.post(f"{CHAT}?model=large", json={"model": "small"}).status_code == 403
    assert task.chat(headers={"Content-Encoding": "br"}).status_code == 415
    assert task.http.post("/llm/wide/audio/x", files={"model": b"large"}).status_code == 403
    assert not api.received
    task.chat(headers={"Content-Type": "application/x-www-form-urlencoded"}, x="&model=large&")
    assert api.received[0].headers.getall("Content-Type") == ["application/json"]


def test_the_provider_is_no_way_around_the_allowlist(new_task):
    picture = {"type": "image_url", "image_url": {"url": "https://pictures.example.com/a?secret"}}
    messages = [{"role": "user", "content": [picture]}]
    assert new_task().chat(messages=messages).status_code == 403
    disguised = {"json": {"messages": messages}, "headers": {"Content-Type": "text/plain"}}
    assert new_task().http.post("/llm/anthropic/v1/messages/count_tokens", **disguised).status_code == 403
    assert new_task().chat("wide", messages=messages).status_code == 200
    assert new_task(allow_egress_hosts=["pictures.example.com"]).chat(messages=messages).status_code == 200


def test_an_oversized_body_is_refused_before_it_is_sent(task):
    assert raw_status(task, "POST", CHAT, {"Content-Length": str(33 << 20)}) == 413
    assert task.chat(x="y" * (8 << 20)).status_code == 200


@contextmanager
def unfinished_uploads(task, framing, count=2, sent=b""):
    head = f"POST {CHAT} HTTP/1.1\r\nHost: b\r\nx-api-key: {task.token}\r\nExpect: 100-continue\r\n"
    with ExitStack() as stack:
        for _ in range(count):
            upload = stack.enter_context(socket.create_connection(("127.0.0.1", task.broker.port), 30))
            upload.sendall(f"{head}{framing}\r\n\r\n".encode())
            assert b" 100 " in upload.recv(100)
            upload.sendall(sent)
        yield


def chunked_chat(task, padding):
    body = json.dumps({"model": "small", "messages": [], "x": "y" * padding}).encode()
    return task.http.post(CHAT, content=iter([body[:9], body[9:]]))


@pytest.mark.parametrize("framing", ["Transfer-Encoding: chunked", f"Content-Length: {32 << 20}"])
def test_an_upload_holds_only_what_has_arrived(framing, task):
    with unfinished_uploads(task, framing, count=6):
        assert [chunked_chat(task, size).status_code for size in (10, 3 << 20)] == [200, 200]


def test_unfinished_uploads_hold_only_their_own_tasks_memory(new_task):
    task = new_task()
    with unfinished_uploads(task, f"Content-Length: {32 << 20}", count=5, sent=bytes(26 << 20)):
        refused = chunked_chat(task, 30 << 20)
        assert (refused.status_code, refused.headers["retry-after"]) == (429, "1")
        assert chunked_chat(task, 1 << 20).status_code == 200
        assert chunked_chat(new_task(), 30 << 20).status_code == 200
    task.audit(7)
    assert chunked_chat(task, 30 << 20).status_code == 200


def test_an_upload_that_is_not_json_streams_with_the_token_masked(task, api):
    body = bytes(100_000) + task.token.encode() + bytes(3 << 20)
    reply = task.http.post("/llm/wide/audio/x", content=body, headers={"Content-Type": "audio/wav"})
    assert reply.status_code != 502
    assert api.received[0].body == body.replace(task.token.encode(), b"*" * len(task.token))


@pytest.mark.parametrize("options", [{}, {"stream_options": {"other": 1}}])
def test_a_large_prompt_is_checked_and_counted_as_a_small_one_is(options, new_task, api):
    task = new_task(llm_models=["small"])
    messages = [{"role": "user", "content": "a, b"}] * 20_000 + [{"content": f"{'é' * 99_000}{task.token}"}]
    for hidden in ({"image_url": "https://b.example.com/" + "a" * 99_000}, {"URL": 1, "text": "a" * 99_000}):
        assert task.chat(messages=[*messages, {"content": [hidden]}]).status_code in (400, 403)
    assert task.chat(messages=messages, models=["small"] * 9000 + ["large"]).status_code == 403
    assert task.chat(messages=messages, stream=True, **options).status_code == 200
    [sent] = [json.loads(each.body) for each in api.received]
    assert sent["stream_options"] == options.get("stream_options", {}) | {"include_usage": True}
    assert sent["messages"] == json.loads(json.dumps(messages).replace(task.token, "*" * len(task.token)))
    assert task.audit(4)[3]["output_tokens"] == OUTPUT_TOKENS


def test_a_large_event_passes_whole_and_its_counts_are_read(task, api):
    response = {"output": "a" * (3 << 20), "usage": {"input_tokens": 5, "output_tokens": 7}}
    text = f"data: {json.dumps({'response': response})}\r\n\r\ndata: [DONE]\n\n"
    api.script = replying(text=text, content_type="text/event-stream")
    assert task.chat().text == text
    assert task.audit()[0]["output_tokens"] == 7


def test_chunk_sizes_do_not_say_whether_an_echoed_guess_starts_the_key(task, api):
    def first_chunk_size(guess):
        seen = threading.Event()

        async def echo(request):
            stream = await open_stream(request, **{"Content-Type": "application/json"})
            await stream.write(f'{{"error": "{"x" * 500}{guess}'.encode())
            await asyncio.to_thread(seen.wait, 20)
            return stream

        api.script = echo
        with task.stream() as reply:
            size = len(next(reply.iter_raw()))
            seen.set()
        return size

    assert first_chunk_size(api.key[:6]) == first_chunk_size(api.key[:5] + "!")


def test_a_client_cannot_choose_an_encoding_that_hides_the_key(task, api):
    task.chat(headers={"Accept": "application/json; Charset=utf-16, text/plain;q=0.5"})
    assert api.received[0].headers["Accept"] == "application/json, text/plain;q=0.5"


def test_a_limit_that_the_provider_ignores_does_not_lower_the_count(new_task, endless):
    task = new_task(max_total_tokens=100)
    with task.stream(max_output_tokens=1) as reply:
        next(reply.iter_lines())
    assert task.audit()[0]["output_tokens"] >= 100


def test_a_limit_that_the_provider_ignores_does_not_let_more_requests_run(new_task, api):
    async def wordy(_):
        await asyncio.sleep(0.5)
        return web.json_response({"usage": {"completion_tokens": 4000}})

    task, api.script = new_task(max_total_tokens=4000), wordy
    with ThreadPoolExecutor(4) as pool:
        replies = pool.map(lambda _: task.chat(max_output_tokens=1), range(4))
    assert sorted(reply.status_code for reply in replies) == [200] + [429] * 3


@pytest.mark.parametrize("path", ["models/{}:generateContent", "models/{}%3Ax", "deployments/{}/embeddings"])
def test_a_model_in_the_path_must_be_listed(path, new_task, api):
    task, api.script = new_task(llm_models=["small"]), replying(text="{}")
    for model, status in (("large", 403), ("small", 200)):
        assert (
            task.http.post("/llm/wide/" + path.format(model), json={"model": "small"}).status_code == status
        )


def test_a_model_name_that_is_not_unicode_is_audited(task):
    assert task.http.post(CHAT, content=rb'{"model": "a\ud83d\u0000"}').status_code == 200
    assert task.audit()[0]["model"].startswith("a")
