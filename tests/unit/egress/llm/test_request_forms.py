"""Requests and replies beyond plain JSON chat, through a real broker process."""

import gzip
import json
from compression import zstd

import openai
import pytest
from aiohttp import web

from sandgate.egress.http.refusal import Refusal
from sandgate.egress.llm.forms import parse_form
from tests.standins.llm_api import chat_chunk, event
from tests.unit.egress.pieces import done

CHAT = "/llm/openai/chat/completions"
WORDS = "word " * 600


def replying(body, content_type="application/json"):
    async def script(_):
        return web.Response(body=body, content_type=content_type)

    return script


@pytest.mark.parametrize(
    ("content_type", "body"),
    [
        ("application/json", json.dumps({"said": WORDS}).encode()),
        ("application/json", json.dumps({"said": WORDS, "usage": {"input_tokens": 1, "made": 9}}).encode()),
        ("application/x-ndjson", b'{"said": "word"}\n' * 200),
        ("text/event-stream", event({"said": WORDS})),
        ("application/vnd.amazon.eventstream", bytes(3000)),
        ("audio/mpeg", bytes(100_000)),
    ],
    ids=["json", "half known", "lines", "events", "damaged frames", "sound"],
)
def test_a_reply_in_an_unknown_form_is_never_free(content_type, body, new_task, api):
    task, api.script = new_task(max_total_tokens=1000), replying(body, content_type)
    assert task.http.post("/llm/any/generate", json={}).content == body
    [record] = task.audit()
    assert record["tokens_estimated"] and 1000 <= record["output_tokens"] < 1500
    assert task.http.post("/llm/any/generate", json={}).status_code == 429


def test_a_batch_is_refused_only_under_a_cap(new_task, api):
    api.script = replying(b"{}")
    assert new_task().http.post("/llm/any/batches", json={}).status_code == 200
    assert new_task(max_total_tokens=99).http.post("/llm/any/batches", json={}).status_code == 403


def test_a_transcriptions_model_is_checked(new_task, api, monkeypatch):
    monkeypatch.setenv("no_proxy", "*")
    task, api.script, sound = new_task(llm_models=["small"]), replying(b'{"text": "hi"}'), bytes(200_000)
    client = openai.OpenAI(base_url=f"{task.broker.url}/llm/wide", api_key=task.token, max_retries=0)
    asked = {"file": ("报告 1.wav", sound), "timestamp_granularities": ["word", "segment"]}
    with pytest.raises(openai.PermissionDeniedError, match="model not allowed"):
        client.audio.transcriptions.create(model="large", **asked)
    assert client.audio.transcriptions.create(model="small", **asked).text == "hi"
    assert [sound in each.body for each in api.received] == [True]
    assert task.audit(2)[1]["model"] == "small"


def form(*parts):
    body = b"".join(b"--b\r\nContent-Disposition: form-data; %b\r\n" % part for part in parts) + b"--b--\r\n"
    return {"content": body, "headers": {"Content-Type": "multipart/form-data; boundary=b"}}


@pytest.mark.parametrize(
    "second",
    [
        b'name="model"\r\n\r\nlarge',
        b'name="Model"\r\n\r\nlarge',
        b'name="model[]"\r\n\r\nlarge',
        b'name="model"; filename=""\r\n\r\nlarge',
        b"name*=utf-8''model\r\n\r\nlarge",
        b'name="a"; name="model"\r\n\r\nlarge',
        b'name="a"; filename="; name=model"\r\n\r\nlarge',
        b'name="a"\r\n\r\nx\n--b\nContent-Disposition: form-data; name="model"\n\nlarge',
        b'name="a"\r\nContent-Transfer-Encoding: base64\r\n\r\nAAAA',
        pytest.param(b'name="a"\r\n' + b"Content-Type:    \r\n" * 90 + b"x", id="slow to match"),
    ],
)
def test_a_form_cannot_name_a_second_model(second, new_task, api):
    task, api.script, first = new_task(llm_models=["small"]), replying(b"{}"), b"name=model\r\n\r\nsmall"
    assert task.http.post("/llm/wide/audio/x", **form(first, second)).status_code in (400, 403)
    assert task.http.post("/llm/wide/audio/x", **form(first, b'name="a"\r\n\r\n')).status_code == 200


def test_a_boundary_is_found_across_slices():
    for padding in range(65_475, 65_495):
        body = form(b"name=a\r\n\r\n" + bytes(padding), b"name=model\r\n\r\nsmall")["content"]
        assert done(parse_form(b"multipart/form-data; boundary=b", body))["model"] == "small"
    with pytest.raises(Refusal):
        done(parse_form(b"multipart/form-data; boundary=b; boundary=c", body))


@pytest.mark.parametrize(("status", "padding"), [(400, 1), (422, 300_000)])
def test_a_provider_that_rejects_stream_options_gets_the_request_as_it_was(status, padding, task, api):
    async def strict(request):
        if "stream_options" in await request.json():
            return web.Response(status=status, text="Extra inputs are not permitted")
        return web.Response(body=chat_chunk(WORDS), content_type="text/event-stream")

    api.script = strict
    assert task.chat(stream=True, x="y" * padding).content == chat_chunk(WORDS)
    [record] = task.audit()
    assert (record["status"], record["output_tokens"], record["tokens_estimated"]) == (200, 1000, True)
    assert task.chat(stream=True, stream_options={"include_usage": True}).status_code == status
    assert task.chat(stream=True, stream_options={}).status_code == status
    assert len(api.received) == 2 + 1 + 2


def test_a_url_that_would_be_slow_to_read_is_refused(task, api):
    api.script = replying(b"{}")
    for part, most, status in (("/model/a", 4, 400), ("?a&", 255, 414)):
        statuses = [task.http.get(f"/llm/any/x{part * count}").status_code for count in (most, most + 1)]
        assert statuses == [200, status]


def test_a_version_is_not_doubled(task, api):
    assert task.chat("openai/v1").status_code == 200
    assert task.http.get("/llm/wide/v1/files").status_code == 200
    assert [each.target for each in api.received] == ["/v1/chat/completions", "/v1/files"]


@pytest.mark.parametrize(("coding", "compress"), [("zstd", zstd.compress), ("gzip", gzip.compress)])
def test_a_compressed_request_is_checked_and_sent_plain(coding, compress, new_task, api):
    task = new_task(llm_models=["small"])

    def status(model, text):
        body = compress(json.dumps({"model": model, "x": text}).encode(), 1)
        return task.http.post(CHAT, content=body, headers={"Content-Encoding": coding}).status_code

    assert [status("large", ""), status("small", "y" * (33 << 20))] == [403, 413]
    assert status("small", task.token) == 200
    [sent] = api.received
    assert json.loads(sent.body)["x"] == "*" * len(task.token)
    assert "Content-Encoding" not in sent.headers


def test_a_websocket_is_told_to_fall_back(task, api):
    upgrade = {"Connection": "Upgrade", "Upgrade": "websocket"}
    for route in ("openai", "any"):
        assert task.http.get(f"/llm/{route}/responses", headers=upgrade).status_code == 426
    assert not api.received
    assert task.http.post("/llm/openai/responses", json={"model": "small"}).status_code == 200


def test_a_route_can_be_read_only(task):
    assert [task.chat(route).status_code for route in ("read-only", "read-only/v1")] == [403, 403]
    assert task.http.get("/llm/read-only/models").status_code == 200


def test_an_escaped_slash_passes_as_it_was_written_and_hides_no_model(new_task, api):
    task, api.script = new_task(llm_models=["small"]), replying(b"{}")
    assert task.http.get("/llm/any/@scope%2fname").status_code == 200
    assert api.received[0].target == "/v1/@scope%2fname"
    for model, status in (("large", 403), ("small", 200)):
        assert (
            task.http.post(f"/llm/any/deployments%2F{model}/x", json={"model": "small"}).status_code == status
        )
